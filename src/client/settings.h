/* What the environment and the options ask of a rank. docs/variables.md lists the variables. */
#ifndef NF_CLIENT_SETTINGS_H
#define NF_CLIENT_SETTINGS_H

#include "base/numbers.h"
#include "base/variables.h"
#include "channel/key.h"
#include "client/options.h"
#include "plan/stored.h"
#include "reduce/catalog.h"
#include "reduce/codec.h"
#include "session/paths.h"
#include "transport/udp_socket.h"

#define NF_LIST_SEPARATORS ",; \t\r\n"

struct nf_settings {
    netfold_options options; /* The caller's, which take the place of their variables. */
    struct nf_key key;
    struct nf_endpoint controller;   /* It has no name if there is none. */
    double weight;                   /* 0 leaves it to the controller. */
    struct nf_endpoint *aggregators; /* One whose name does not resolve has no addresses. */
    uint32_t aggregator_count;
    struct nf_stored_job planned; /* It is zero without NETFOLD_PLAN. */
    bool measures;                /* NETFOLD_SPLIT is auto. */
    const char *interface;        /* NULL unless the user chose one. */
    struct nf_address advertise;  /* NETFOLD_ADVERTISE, or all zero. */
    struct nf_ports ports;
    struct nf_udp_options udp;
    enum nf_transport_setting transport;
    uint32_t flows;   /* 0 leaves it to the aggregators' threads. */
    uint32_t threads; /* 0 leaves it to the link and the cores. */
    struct nf_modes modes;
    struct nf_catalog catalog;
    nf_time timeout;
    nf_time join_timeout;
    const char *trace;    /* The file of NETFOLD_TRACE, or NULL. */
    uint64_t trace_limit; /* Its most bytes. */
    bool shared_memory;
    bool encrypts;
    bool insecure; /* Ranks without a key may meet at rank 0 beyond loopback. */
    bool require;
    bool stats;
};

/* `options` may be NULL. Free the settings even if this fails. */
bool nf_settings_read(struct nf_settings *settings, const netfold_options *options,
                      struct nf_error *error);
void nf_settings_free(struct nf_settings *settings);

/* The controller, then the aggregators. NULL past the last. */
const struct nf_endpoint *nf_settings_daemon(const struct nf_settings *settings, uint32_t index);

/* The variables that aggregators read too. */
bool nf_settings_read_udp(struct nf_udp_options *options, struct nf_error *error);

#endif
