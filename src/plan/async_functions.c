#include "plan/async_functions.h"

#include <string.h>

#include "code/async_bodies.h"
#include "elf/name_forms.h"

static bool is_asked_for(const struct search *search, const char *name)
{
	for (size_t i = 0; i < search->request->patterns.count; i++)
		if (is_searched(search, i) &&
		    pattern_accepts(&search->request->patterns.items[i], name))
			return true;
	return false;
}

/* Sets each name's value to whether some function of that name does. */
static void find_workers(struct search *search, const struct name_table *plains, bool *works)
{
	struct int_map stems CLEANUP_IN_PLACE(int_map_free) = {0};

	VEC_FOR (plain, plains->texts)
		*int_map_place(&stems, name_stem(*plain)) = true;
	for (size_t i = 0; stems.count > 0 && i < search->symbols->count; i++) {
		struct symbol *symbol = &search->symbols->items[i];
		char *plain CLEANUP(free) = int_map_get(&stems, name_stem(symbol_name(symbol)))
						    ? plain_name(symbol_name(symbol))
						    : NULL;
		uint32_t number = plain ? name_table_find(plains, plain) : NO_NAME;

		if (number != NO_NAME && !works[number])
			works[number] =
				!may_only_make_future(file_references(search->file), symbol);
	}
}

bool does_work(struct search *search, const char *plain)
{
	struct name_table plains CLEANUP_IN_PLACE(name_table_free) = {0};
	bool works = false;

	name_table_add(&plains, plain);
	find_workers(search, &plains, &works);
	return works;
}

void find_async_bodies(struct search *search)
{
	struct name_table plains CLEANUP_IN_PLACE(name_table_free) = {0};
	struct int_map owners CLEANUP_IN_PLACE(int_map_free) = {0};

	if (!may_have_async_bodies(search->file->binary->file))
		return;
	VEC_FOR (symbol, *search->symbols) {
		char *owner CLEANUP(free) = closure_owner(symbol_name(symbol));
		bool is_named = owner && is_asked_for(search, owner);

		if (!owner || !(is_named || is_asked_for(search, symbol_name(symbol))) ||
		    !is_async_body(file_references(search->file), symbol))
			continue;

		char *plain CLEANUP(free) = plain_name(owner);

		*int_map_place(&search->polled_closures, symbol->start) = true;
		/* One in a closure is an `async` block. */
		if (is_named && !strchr(plain, '{'))
			*int_map_place(&owners, symbol->start) = name_table_add(&plains, plain) + 1;
	}

	bool *works CLEANUP(free) = allocate(plains.texts.count + 1, sizeof(bool));

	find_workers(search, &plains, works);
	INT_MAP_FOR (body, owners)
		if (!works[body->value - 1])
			*int_map_place(&search->async_bodies, body->key) =
				name_table_add(&search->async_functions,
					       name_text(&plains, (uint32_t)body->value - 1)) +
				1;
}

void tell_of_polls(const struct search *search)
{
	VEC_FOR (plain, search->async_functions.texts)
		if (search->messages && is_asked_for_by_name(search, *plain))
			warn_user(
				search->messages,
				"%s is an async fn, so its polls are timed: each counts as a call, and the waits between them are left out; #[measure] gives its whole time",
				*plain);
}
