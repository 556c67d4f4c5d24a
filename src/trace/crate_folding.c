#include "trace/crate_folding.h"

#include <string.h>

#include "base/text.h"
#include "elf/demangle.h"

static bool begins_with_crate(const char *path, const char *crate)
{
	const char *rest = text_after(path, crate);

	return rest && text_after(rest, "::");
}

/* A crate has the methods of its types, and those of its traits for other types. */
static bool is_of_crate(const char *name, const char *crate)
{
	char *plain CLEANUP(free) = plain_name(name);
	const char *trait = *name == '<' ? strstr(name, " as ") : NULL;

	return begins_with_crate(name, crate) ||
	       begins_with_crate(without_reference(plain), crate) ||
	       (trait && begins_with_crate(trait + strlen(" as "), crate));
}

int crate_folding_check(const struct crate_folding *folding, const struct name_table *names,
			const char *place, struct error *err)
{
	VEC_FOR (crate, folding->crates) {
		bool is_found = false;

		for (size_t i = 0; i < names->texts.count && !is_found; i++)
			is_found = is_of_crate(names->texts.items[i], *crate);
		if (!is_found)
			return fail_with(err, "`rust_perf report` lists the recorded functions",
					 "no function of the crate \"%s\" in %s", *crate, place);
	}
	return 0;
}

static bool is_kept(const struct crate_folding *folding, const char *name)
{
	const char *colon = strchr(name, ':');

	VEC_FOR (crate, folding->crates)
		if (is_of_crate(name, *crate))
			return true;
	return (*name == '[' && text_ends_with(name, "]")) || (colon && colon[1] != ':');
}

void crate_folding_run(struct crate_folding *folding, const struct name_table *names,
		       folded_calls *open, event_list *events)
{
	struct event *to = events->items;

	for (size_t i = folding->is_kept.count; i < names->texts.count; i++)
		*VEC_ADD(folding->is_kept) = is_kept(folding, names->texts.items[i]);
	VEC_FOR (event, *events) {
		bool is_folded = false;

		if (event->kind == EVENT_ENTER) {
			is_folded = open->count > 0 && !folding->is_kept.items[event->name];
			*VEC_PUSH(*open) = is_folded;
		} else if (event_closes_call(event) && open->count > 0) {
			is_folded = open->items[--open->count];
		}
		if (!is_folded)
			*to++ = *event;
		else
			free(event->values);
	}
	events->count = (size_t)(to - events->items);
}
