/* The names under which allocators are known. Each function gives all zeros for any other name. */
#pragma once

#include "core/site.h"

/* malloc and its like, of the C library, jemalloc, mimalloc, tcmalloc or tbbmalloc. */
struct allocator_entry c_entry_named(const char *symbol);
/* The standard forms of C++'s `operator new`. */
struct allocator_entry operator_new_named(const char *symbol);
/* What Rust code calls to reach its global allocator. */
struct allocator_entry rust_entry_named(const char *symbol);
