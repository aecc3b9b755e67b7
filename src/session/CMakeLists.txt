netfold_layer(session
  USES nf_plan OpenSSL::Crypto m
  SOURCES attempt.c blob.c codec.c controller_client.c daemons.c datapath.c diagnosis.c
          epoch.c evidence.c
          gathering.c grants.c isolation.c job_key.c json.c leader.c leases.c link.c message.c
          paths.c peer_dialer.c peers.c pmtud.c proposal.c rails.c
          reconnect.c relay_server.c relays.c rendezvous.c rendezvous_server.c schema.c session.c
          shrink.c stall.c steps.c survey.c threads.c transport_choice.c tree.c unreachable.c
          validation.c verdict.c)
