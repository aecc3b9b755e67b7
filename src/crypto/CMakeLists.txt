netfold_layer(crypto
  USES nf_base OpenSSL::Crypto PkgConfig::GCRYPT
  SOURCES aead.c crc32c.c key_wrap.c)
