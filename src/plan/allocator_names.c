#include "plan/allocator_names.h"

#include <string.h>

#include "base/text.h"

struct known_entry {
	const char *name;
	struct allocator_entry entry;
};

/* Of the C library, and of jemalloc. */
static const struct known_entry standard_entries[] = {
	{"malloc", {.kind = ALLOCATES, .size_argument = 0}},
	{"calloc", {.kind = ALLOCATES_ZEROED, .size_argument = 1, .has_count_before = true}},
	{"realloc", {.kind = REALLOCATES, .size_argument = 1}},
	/* A sanitizer's does not call realloc. */
	{"__interceptor_reallocarray",
	 {.kind = REALLOCATES, .size_argument = 2, .has_count_before = true}},
	{"memalign", {.kind = ALLOCATES_ALIGNED, .size_argument = 1}},
	{"aligned_alloc", {.kind = ALLOCATES_ALIGNED, .size_argument = 1}},
	{"posix_memalign", {.kind = ALLOCATES_ALIGNED, .size_argument = 2}},
	{"valloc", {.kind = ALLOCATES_ALIGNED, .size_argument = 0}},
	{"pvalloc", {.kind = ALLOCATES_ALIGNED, .size_argument = 0, .may_resize = true}},
	{"mallocx", {.kind = ALLOCATES_ALIGNED, .size_argument = 0}},
	{"rallocx", {.kind = REALLOCATES, .size_argument = 1}},
	{0},
};

/* After "mi_". */
static const struct known_entry mimalloc_entries[] = {
	{"malloc_small", {.kind = ALLOCATES, .size_argument = 0}},
	{"mallocn", {.kind = ALLOCATES, .size_argument = 1, .has_count_before = true}},
	{"new", {.kind = ALLOCATES, .size_argument = 0}},
	{"new_nothrow", {.kind = ALLOCATES, .size_argument = 0}},
	{"zalloc", {.kind = ALLOCATES_ZEROED, .size_argument = 0}},
	{"zalloc_small", {.kind = ALLOCATES_ZEROED, .size_argument = 0}},
	{"malloc_aligned", {.kind = ALLOCATES_ALIGNED, .size_argument = 0}},
	{"zalloc_aligned", {.kind = ALLOCATES_ALIGNED, .size_argument = 0}},
	{"calloc_aligned",
	 {.kind = ALLOCATES_ALIGNED, .size_argument = 1, .has_count_before = true}},
	{"new_aligned", {.kind = ALLOCATES_ALIGNED, .size_argument = 0}},
	{"new_aligned_nothrow", {.kind = ALLOCATES_ALIGNED, .size_argument = 0}},
	{"realloc_aligned", {.kind = REALLOCATES, .size_argument = 1}},
	{"rezalloc", {.kind = REALLOCATES, .size_argument = 1}},
	{"reallocf", {.kind = REALLOCATES, .size_argument = 1}},
	{"reallocn", {.kind = REALLOCATES, .size_argument = 2, .has_count_before = true}},
	{"recalloc", {.kind = REALLOCATES, .size_argument = 2, .has_count_before = true}},
	{"new_n", {.kind = ALLOCATES, .size_argument = 1, .has_count_before = true}},
	{0},
};

/* After "scalable_". */
static const struct known_entry tbbmalloc_entries[] = {
	{"aligned_malloc", {.kind = ALLOCATES_ALIGNED, .size_argument = 0}},
	{"aligned_realloc", {.kind = REALLOCATES, .size_argument = 1}},
	{0},
};

static const struct known_entry rust_entries[] = {
	{"__rust_alloc", {.kind = ALLOCATES, .size_argument = 0}},
	{"__rust_alloc_zeroed", {.kind = ALLOCATES_ZEROED, .size_argument = 0}},
	{"__rust_realloc", {.kind = REALLOCATES, .size_argument = 3}},
	{0},
};

static struct allocator_entry look_up(const struct known_entry *known, const char *name)
{
	while (known->name && (!name || strcmp(known->name, name) != 0))
		known++;
	return known->entry;
}

struct allocator_entry c_entry_named(const char *symbol)
{
	static const char *const prefixes[] = {"_rjem_je_", "_rjem_",	 "je_", "mi_",
					       "tc_",	    "scalable_", NULL};
	struct allocator_entry entry = look_up(mimalloc_entries, text_after(symbol, "mi_"));

	if (!entry.kind)
		entry = look_up(tbbmalloc_entries, text_after(symbol, "scalable_"));
	return entry.kind ? entry
			  : look_up(standard_entries, text_after_any(symbol, prefixes) ?: symbol);
}

struct allocator_entry operator_new_named(const char *symbol)
{
	const char *rest = text_after(symbol, "_Znwm") ?: text_after(symbol, "_Znam");

	rest = rest ? text_after(rest, "St11align_val_t") ?: rest : NULL;
	/* Any form may jump on to any kind. */
	return (struct allocator_entry){
		.kind = rest && (!*rest || strcmp(rest, "RKSt9nothrow_t") == 0) ? ALLOCATES_ALIGNED
										: NO_ALLOCATOR};
}

/* Since Rust 1.88 the name is the last part of a mangled one. */
struct allocator_entry rust_entry_named(const char *symbol)
{
	const char *in_mangled = strstr(symbol, "7___rustc");

	return look_up(rust_entries, in_mangled ? strstr(in_mangled, "__rust_") : symbol);
}
