netfold_layer(lab
  USES nf_agg nf_controller
  SOURCES children.c delay.c emulator.c launch.c layout.c network.c page.c sandbox.c scripts.c)

# Linux's number for a socket option that RHEL 8's headers lack.
target_compile_definitions(nf_lab PRIVATE PACKET_IGNORE_OUTGOING=23)
