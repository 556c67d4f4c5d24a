#include "code/async_bodies.h"

#include <string.h>

#include "base/text.h"
#include "elf/frame_text.h"

/* What a body calls if it is polled after its end. */
#define PANIC_OF_RESUMPTION "panic_const_async_fn_resumed"

typedef bool name_test(const char *raw_symbol);

/* Whether it names another function that passes the test. That may lie in a shared `std`. */
static bool names_function(struct references *references, const struct listing *listing,
			   const struct instruction *instruction, name_test *passes)
{
	if (!instruction->target || part_holds(listing->part, instruction->target))
		return false;

	struct reference reference = reference_at(references, instruction->target);
	const struct symbol *other = symbol_table_find(references->map->symbols, reference.address);

	return reference.is_import ? passes(reference.name) : other && passes(other->raw);
}

static bool refers_to(struct references *references, const struct symbol *symbol, name_test *passes)
{
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};

	if (code_map_decode(references->map, (struct code_part){symbol->start, symbol->end},
			    &listing))
		return false;
	VEC_FOR (instruction, listing.code)
		if (names_function(references, &listing, instruction, passes))
			return true;
	return false;
}

static bool is_panic_of_resumption(const char *raw_symbol)
{
	return strstr(raw_symbol, PANIC_OF_RESUMPTION);
}

/* What follows a call of these is other code. */
static bool never_returns(const char *raw_symbol)
{
	return strstr(raw_symbol, "panic") || strstr(raw_symbol, "_fail") ||
	       strstr(raw_symbol, "handle_alloc_error") || strstr(raw_symbol, "handle_error");
}

static bool is_of_rust(const char *raw_symbol)
{
	return text_after(raw_symbol, "_ZN") || text_after(raw_symbol, "_R");
}

bool may_have_async_bodies(const struct elf_file *file)
{
	return elf_section_has_text(file, ".rodata", "`async fn` resumed") ||
	       elf_section_has_text(file, ".dynstr", PANIC_OF_RESUMPTION);
}

bool is_async_body(struct references *references, const struct symbol *symbol)
{
	return refers_to(references, symbol, is_panic_of_resumption);
}

bool may_only_make_future(struct references *references, const struct symbol *symbol)
{
	return !refers_to(references, symbol, is_of_rust);
}

/* A core::panic::Location: the file's name and its length, and then the line. */
static char *frame_of_location(const struct statics *statics, uint64_t location)
{
	char *file CLEANUP(free) = statics_text(statics, statics_pointer(statics, location),
						statics_number(statics, location + 8, 8));

	return file && text_ends_with(file, ".rs")
		       ? format_string("async fn or block (%s:%u)", file,
				       (unsigned)statics_number(statics, location + 16, 4))
		       : NULL;
}

char *inlined_async_frame(struct references *references, const struct statics *statics,
			  const struct symbol *symbol)
{
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};

	if (code_map_decode(references->map, (struct code_part){symbol->start, symbol->end},
			    &listing))
		return NULL;
	for (size_t i = 1; i < listing.code.count; i++) {
		const struct instruction *call = &listing.code.items[i];
		char *frame CLEANUP(free) =
			names_function(references, &listing, call, is_panic_of_resumption)
				? frame_of_location(statics, call[-1].target)
				: NULL;

		if (frame && !frame_is_foreign(frame))
			return TAKE(frame);
	}
	return NULL;
}

/* With no symbols, any function of a file that has some bodies may be one. */
static struct code_part body_around(struct references *references, uint64_t address)
{
	const struct code_map *map = references->map;
	const struct symbol *symbol = symbol_table_find(map->symbols, address);

	if (symbol)
		return is_async_body(references, symbol)
			       ? (struct code_part){symbol->start, symbol->end}
			       : (struct code_part){0};

	const struct unwind_entry *entry = unwind_table_find(&map->unwind_entries, address);

	return entry && may_have_async_bodies(map->file) ? entry->part : (struct code_part){0};
}

/* It follows no computed jump, and no unwinding. */
bool can_suspend_after(struct references *references, uint64_t start, const struct int_map *stops)
{
	struct code_part body = body_around(references, start);
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};
	struct int_map seen CLEANUP_IN_PLACE(int_map_free) = {0};
	VEC(uint64_t) next = {0};
	bool can_return = false;

	if (!body.start || code_map_decode(references->map, body, &listing))
		return false;
	for (*VEC_PUSH(next) = start; next.count > 0 && !can_return;) {
		uint64_t address = next.items[--next.count];
		const struct instruction *at = listing_find(&listing, address);

		if (!at || int_map_get(stops, address) || (*int_map_place(&seen, address))++ ||
		    (at->flow == FLOW_CALL &&
		     names_function(references, &listing, at, never_returns)))
			continue;
		can_return = at->flow == FLOW_RETURN;
		if (at->flow == FLOW_JUMP)
			*VEC_PUSH(next) = at->target;
		if (falls_through(at))
			*VEC_PUSH(next) = address + at->length;
	}
	VEC_FREE(next);
	return can_return;
}
