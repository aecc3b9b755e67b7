/* The portable wheel has an OpenSSL of its own, which must read no openssl.cnf. Its default path is
 * in the folder where the wheel was built, and OPENSSL_CONF is meant for the system's version.
 * Without that file it loads no provider or engine either. */
#include <openssl/crypto.h>

__attribute__((constructor)) static void read_no_configuration(void)
{
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
}
