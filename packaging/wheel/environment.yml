# What scripts/wheel.sh builds the portable wheel with.
channels: [conda-forge]
dependencies:
  # The oldest glibc and Python that the wheel runs on.
  - sysroot_linux-64=2.28
  - python=3.10.*=*_cpython

  - gcc_impl_linux-64=14
  - cmake
  - ninja
  - pkg-config
  - pip

  # These go into the wheel.
  - libopenssl-static=3
  - libgcrypt-devel
  - jansson
  - libevent
  - yaml
  - xxhash
  - isa-l
  - protobuf-c
  - libpcap
  - clapack # for Clp, which wheel.sh adds
  - bzip2

  # The wheel loads the system's libxml2.so.2, which is the file's name until 2.14.
  - libxml2<2.14
  - zlib
  - liblzma-devel
  # It loads the system's libarchive.so.13 too. conda-forge's links LZO, which is under the GPL.
  - libarchive
