netfold_layer(crypto
  USES nf_base OpenSSL::Crypto PkgConfig::GCRYPT
  SOURCES aead.c crc32c.c crc32c_folding.c key_wrap.c)
