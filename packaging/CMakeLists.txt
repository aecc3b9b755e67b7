# What `cmake --install` and `cpack` put where. Everything finds the rest by relative paths, so the
# prefix can be chosen late, and moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS netfold netfold-mpi EXPORT netfold INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS netfold-program)
install(TARGETS ${NETFOLD_ADAPTERS} DESTINATION ${CMAKE_INSTALL_LIBDIR}/netfold)
install(TARGETS ${NETFOLD_PLUGINS} DESTINATION ${CMAKE_INSTALL_LIBDIR}/netfold/plugins)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/netfold TYPE INCLUDE)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md TYPE DOC)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC RENAME copyright)

write_basic_package_version_file(netfold-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT netfold NAMESPACE netfold:: FILE netfold-config.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/netfold)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/netfold-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/netfold)

file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(name netfold netfold-mpi)
  configure_file(${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

# Debian's zsh looks in vendor-completions under /usr, and in site-functions under /usr/local. The
# prefix is known only at installation, so the script goes in both.
set(scripts ${PROJECT_SOURCE_DIR}/src/cli/completion)
install(FILES ${scripts}/netfold.bash RENAME netfold
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
foreach(folder site-functions vendor-completions)
  install(FILES ${scripts}/netfold.zsh RENAME _netfold
          DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/${folder})
endforeach()

# Each function's name leads to netfold(3).
install(FILES man/netfold.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES man/netfold.3 DESTINATION ${CMAKE_INSTALL_MANDIR}/man3)
install(FILES man/netfold-mpi.7 DESTINATION ${CMAKE_INSTALL_MANDIR}/man7)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/link.3 ".so man3/netfold.3\n")
file(STRINGS ${PROJECT_SOURCE_DIR}/include/netfold/netfold.h declarations
     REGEX "^[a-z_ ]+[ *]netfold_[a-z_]+\\(")
string(REGEX MATCHALL "netfold_[a-z_]+\\(" functions "${declarations}")
foreach(function ${functions})
  string(REPLACE "(" .3 page ${function})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/link.3 DESTINATION ${CMAKE_INSTALL_MANDIR}/man3
          RENAME ${page})
endforeach()

# Only the Debian package has the services.
function(netfold_service command title example)
  configure_file(netfold.service.in netfold-${command}.service @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/netfold-${command}.service
          DESTINATION lib/systemd/system COMPONENT service EXCLUDE_FROM_ALL)
endfunction()

netfold_service(agg aggregator "--controller head --http 127.0.0.1:9411 --memory 4GiB")
netfold_service(controller controller "/etc/netfold/cluster.yaml --tenants /etc/netfold/tenants.conf")
set(CPACK_GENERATOR DEB)
set(CPACK_COMPONENTS_ALL Unspecified service)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The netfold project" CACHE STRING "The Debian package's maintainer")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "The daemons and their services, the library and its header, and the MPI shim.")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS # loaded on first use
    "coinor-libcbc3, coinor-libclp1, libarchive13 | libarchive13t64, libbpf1, libpcap0.8, libxml2")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "iproute2, nftables, graphviz")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA postinst prerm triggers)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/debian/)
include(CPack)
