#include "elf/code_origin.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "elf/name_forms.h"

bool is_system_library(const char *path)
{
	static const char *const files[] = {"libc.so",	   "libc-",	  "ld-",      "libm.so",
					    "libstdc++",   "libstd-",	  "libgcc_s", "libpthread",
					    "libjemalloc", "libmimalloc", "[vdso]",   NULL};

	return text_after_any(path_basename(path), files);
}

bool name_is_standard(const char *name)
{
	static const char *const prefixes[] = {
		"std::",  "core::",	 "alloc::",	      "hashbrown::",  "__rust",
		"__rdl_", "__gnu_cxx::", "rust_perf_probe::", "_.probe_end.", NULL};

	if (*name != '<')
		return text_after_any(name, prefixes);

	char *plain CLEANUP(free) = plain_name(name);

	return text_after_any(without_reference(plain), prefixes);
}

bool source_is_standard(const char *path)
{
	static const char *const starts[] = {"/rustc/",	 "/rust/deps/",	  "/usr/src/rustc-",
					     "library/", "/usr/include/", NULL};
	static const char *const parts[] = {"/rustlib/src/", "/include/c++/", "/lib/gcc/",
					    "/lib/clang/"};

	for (size_t i = 0; i < COUNT_OF(parts); i++)
		if (strstr(path, parts[i]))
			return true;
	return text_after_any(path, starts) || text_ends_with(path, "/probe.h");
}

bool source_is_foreign(const char *path)
{
	return source_is_standard(path) || strstr(path, "/registry/src/");
}

/* In both places it is the second folder down. */
size_t package_folder_length(const char *path)
{
	const char *at = strstr(path, "/registry/src/") ?: strstr(path, "/git/checkouts/");

	for (int slashes = 0; at && slashes < 4; slashes++)
		at = strchr(at + 1, '/');
	return at ? (size_t)(at - path) : 0;
}
