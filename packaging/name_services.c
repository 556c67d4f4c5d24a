/*
 * Linked only into the static rust_perf. Its glibc has the name services "files" and "dns" built
 * in. It would load any other from the system, whose glibc is another, and crash.
 */
#include <nss.h>

__attribute__((constructor)) static void use_built_in_name_services(void)
{
	static const char *const in_files[] = {"passwd", "group", "initgroups", "services",
					       "protocols"};

	for (unsigned i = 0; i < sizeof(in_files) / sizeof(*in_files); i++)
		__nss_configure_lookup(in_files[i], "files");
	__nss_configure_lookup("hosts", "files dns");
}
