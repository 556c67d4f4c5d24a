/* Allocation that cannot fail, growable arrays, and release at the end of a scope. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))

/* These end the program with a message when memory runs out. New memory is zeroed. */
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));
char *copy_string(const char *text) __attribute__((returns_nonnull));
char *copy_bytes(const char *bytes, size_t length) __attribute__((returns_nonnull));
char *format_string(const char *format, ...) PRINTF_LIKE(1) __attribute__((returns_nonnull));
void *checked(void *allocated) __attribute__((returns_nonnull));

#define NEW(type) ((type *)allocate(1, sizeof(type)))

/* `T *name CLEANUP(release) = ...` calls `release(name)` at the end of the scope, unless NULL. */
#define CLEANUP(release) __attribute__((cleanup(release##_at_scope_end)))
#define DEFINE_CLEANUP(type, release)                           \
	static inline void release##_at_scope_end(type **place) \
	{                                                       \
		if (*place)                                     \
			release(*place);                        \
	}
/* For a struct that lives in the scope itself. */
#define CLEANUP_IN_PLACE(release) __attribute__((cleanup(release)))

/* CLEANUP(free) suits any pointer, and CLEANUP(close) a descriptor or -1. Both keep errno. */
void free_at_scope_end(void *place);
void close_at_scope_end(const int *fd);

/* Takes a pointer or a descriptor out of the care of CLEANUP. */
#define TAKE(pointer) TAKE_LEAVING(pointer, NULL)
#define TAKE_FD(fd) TAKE_LEAVING(fd, -1)
#define TAKE_LEAVING(place, nothing)         \
	({                                   \
		__auto_type taken = (place); \
		(place) = (nothing);         \
		taken;                       \
	})

/* For qsort. */
int compare_doubles(const void *left, const void *right);

/* An array that grows. All zeros is an empty one. Growing moves the items. */
#define VEC(type)                \
	struct {                 \
		type *items;     \
		size_t count;    \
		size_t capacity; \
	}

/* Opens a zeroed place at `index` and returns the items. */
void *vec_open(void *items, size_t *count, size_t *capacity, size_t item_size, size_t index);
void *vec_reserve(void *items, size_t count, size_t *capacity, size_t item_size)
	__attribute__((returns_nonnull));
void vec_close(void *items, size_t *count, size_t item_size, size_t index);

/* VEC_INSERT and VEC_ADD give a pointer to the new, zeroed item. */
#define VEC_INSERT(vec, index)                                                     \
	({                                                                         \
		size_t opened = (index);                                           \
		(vec).items = vec_open((vec).items, &(vec).count, &(vec).capacity, \
				       sizeof(__typeof__(*(vec).items)), opened);  \
		&(vec).items[opened];                                              \
	})
#define VEC_ADD(vec) VEC_INSERT(vec, (vec).count)
/* VEC_ADD for hot paths: the item is not zeroed. */
#define VEC_PUSH(vec)                                                                    \
	(__builtin_expect((vec).count < (vec).capacity, 1) ? &(vec).items[(vec).count++] \
							   : VEC_ADD(vec))
/* Makes room for `more` items, and gives the place of the first. The caller raises the count. */
#define VEC_RESERVE(vec, more)                                                                \
	({                                                                                    \
		(vec).items = vec_reserve((vec).items, (vec).count + (more), &(vec).capacity, \
					  sizeof(__typeof__(*(vec).items)));                  \
		(vec).items + (vec).count;                                                    \
	})
#define VEC_LAST(vec) (&(vec).items[(vec).count - 1])
/* The item at `index`, after adding zeroed ones as need be. */
#define VEC_REACH(vec, index)                  \
	({                                     \
		while ((vec).count <= (index)) \
			(void)VEC_ADD(vec);    \
		&(vec).items[index];           \
	})
#define VEC_REMOVE(vec, index) \
	vec_close((vec).items, &(vec).count, sizeof(__typeof__(*(vec).items)), index)
#define VEC_FREE(vec) (free((vec).items), (vec).items = NULL, (vec).count = (vec).capacity = 0)
/* VEC_FREE at the end of the scope, for a local one. It relies on `items` coming first. */
#define CLEANUP_VEC CLEANUP(free)
#define VEC_FOR(item, vec) \
	for (__auto_type item = (vec).items; item && item != (vec).items + (vec).count; item++)
#define VEC_SORT(vec, compare)                                                                    \
	((vec).count ? qsort((vec).items, (vec).count, sizeof(__typeof__(*(vec).items)), compare) \
		     : (void)0)

/* By a field that is a uint64_t, the lowest first. */
#define VEC_SORT_BY(vec, field)                                     \
	vec_sort_by((vec).items, (vec).count, sizeof(*(vec).items), \
		    offsetof(__typeof__(*(vec).items), field))
void vec_sort_by(void *items, size_t count, size_t item_size, size_t key_offset);

/* The first index whose item makes `is_before` false, in a vector sorted that way. */
#define VEC_LOWER_BOUND(item, vec, is_before)                    \
	({                                                       \
		size_t low = 0;                                  \
		for (size_t high = (vec).count; low < high;) {   \
			size_t middle = low + (high - low) / 2;  \
			__auto_type item = &(vec).items[middle]; \
			if (is_before)                           \
				low = middle + 1;                \
			else                                     \
				high = middle;                   \
		}                                                \
		low;                                             \
	})

/* In a vector that is sorted by `field`: where the item with that value is or belongs. */
#define VEC_INDEX(vec, field, key) VEC_LOWER_BOUND(probed, vec, probed->field < (key))
/* That item, or NULL. */
#define VEC_FIND(vec, field, key)                                                              \
	({                                                                                     \
		size_t place = VEC_INDEX(vec, field, key);                                     \
		place < (vec).count && (vec).items[place].field == (key) ? &(vec).items[place] \
									 : NULL;               \
	})

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* A vector that owns its strings. */
typedef VEC(char *) string_list;
void string_list_free(string_list *list);
/* Appends the pieces of `text` between separators, the empty ones too. */
void string_list_split(string_list *list, const char *text, char separator);
