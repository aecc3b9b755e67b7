#include "tools/lab/page.h"

#include "base/log.h"
#include "daemon/token.h"
#include "net/socket.h"

void nf_lab_page_open(struct nf_lab_page *page)
{
    struct nf_error error;

    nf_ip_from_v4(page->address.ip, (struct in_addr){htonl(INADDR_LOOPBACK)});
    page->socket = nf_socket_open(NF_TCP_LISTEN, &page->address, (struct nf_ports){0}, &error);
    page->is_open = page->socket >= 0;
    if (!page->is_open)
        nf_log("warning: the controller's page is only inside the lab: %s", error.message);
}

void nf_lab_page_close(struct nf_lab_page *page)
{
    if (page->is_open)
        nf_close(&page->socket);
    page->is_open = false;
}

void nf_lab_page_announce(const struct nf_lab_page *page, const struct nf_key *key,
                          bool is_temporary)
{
    struct nf_address_text address = nf_address_format(&page->address);
    struct nf_error ignored;
    struct nf_token token;

    if (!page->is_open)
        return;
    if (is_temporary && nf_token_make(key, &token, &ignored))
        nf_log("the controller's page is at http://lab:%s@%s/", token.text, address.text);
    else
        nf_log("the controller's page is at http://%s/, and 'netfold token' prints its password",
               address.text);
}
