#include "plan/allocators.h"

#include <string.h>

#include "base/text.h"
#include "code/exits.h"
#include "plan/allocator_inlining.h"
#include "plan/allocator_names.h"

#define WAS_INLINED "was inlined into its callers"

typedef VEC(struct named_entry {
	struct symbol *symbol;
	struct allocator_entry entry;
}) entry_list;

struct allocator_search {
	struct allocator_findings *findings;
	struct messages *messages;
	struct hooked_file *hooked;
	const struct elf_file *file;
	const char *path;
	symbol_table *symbols;
	/* So its allocator must be found. */
	bool may_have_spans;
};

void report_hidden_allocator(struct allocator_findings *findings, struct messages *messages,
			     const char *path, const char *reason)
{
	findings->is_any_hidden = true;
	report_gap(messages, (struct gap_place){.path = path},
		   "allocations are unknown, as not all of those in %s can be seen: %s", path,
		   reason);
}

static struct symbol *symbol_with(const struct allocator_search *search, const char *part)
{
	VEC_FOR (symbol, *search->symbols)
		if (strstr(symbol->raw, part))
			return symbol;
	return NULL;
}

/* `helpers` is the code beside its own from which it may call another entry. */
static void add_entry(const struct allocator_search *search, struct symbol *symbol,
		      struct allocator_entry entry, struct code_part helpers)
{
	struct hooked_file *file = search->hooked;
	function_points points CLEANUP_VEC = {0};
	const char *obstacle =
		find_function_points(file_map(search->hooked), symbol->start, &points);
	char *reason CLEANUP(free) =
		obstacle ? format_string("%s cannot be patched: %s", symbol_name(symbol), obstacle)
			 : NULL;

	if (reason && !entry.is_optional)
		report_hidden_allocator(search->findings, search->messages, search->path, reason);
	if (!reason) {
		uint64_t address = VEC_LAST(points)->address;

		entry.own_bytes = symbol->has_size ? (uint32_t)(symbol->end - address) : 0;
		add_action(file,
			   (struct hook_action){
				   address,
				   add_group(file,
					     (struct hook_group){symbol->start, .id = NO_SPAN,
								 .kind = GROUP_ALLOCATOR,
								 .action = ACTION_COUNT_ALLOCATION,
								 .is_optional = entry.is_optional}),
				   (uint32_t)file->allocators.count, .is_entry = true});
		*VEC_ADD(file->allocators) = (struct allocator_site){entry, helpers};
	}
}

/* One for each address. */
static void find_named(const struct allocator_search *search,
		       struct allocator_entry (*entry_named)(const char *symbol), entry_list *found)
{
	VEC_FOR (symbol, *search->symbols) {
		struct allocator_entry entry = entry_named(symbol->raw);

		if (entry.kind && !symbol->is_indirect &&
		    (found->count == 0 || VEC_LAST(*found)->symbol->start != symbol->start))
			*VEC_ADD(*found) = (struct named_entry){symbol, entry};
	}
}

static struct allocator_entry library_entry_named(const char *symbol)
{
	return c_entry_named(symbol).kind ? c_entry_named(symbol) : operator_new_named(symbol);
}

/*
 * Any code from the first entry to the end of the last may be a helper. A file that has libstdc++
 * linked in may have its own code between the allocator and operator new, so only C's entries
 * count.
 */
static struct code_part find_helpers(const struct allocator_search *search,
				     const entry_list *entries)
{
	bool has_other_code =
		elf_is_executable(search->file) || symbol_with(search, "__cxa_allocate_exception");
	struct code_part helpers = {0};

	VEC_FOR (entry, *entries)
		if (!has_other_code || c_entry_named(entry->symbol->raw).kind) {
			helpers.start = helpers.start ?: entry->symbol->start;
			helpers.end = entry->symbol->end;
		}
	return helpers;
}

/* A program's own operator new, whose requests all count where its helper takes them. */
static bool passes_through_helper(const struct allocator_search *search,
				  const struct symbol *symbol)
{
	if (!elf_is_executable(search->file) ||
	    c_entry_of(file_map(search->hooked), (struct reference){.address = symbol->start}).kind)
		return false;

	struct allocator_flows flows CLEANUP_IN_PLACE(allocator_flows_free) = {
		.references.map = file_map(search->hooked)};
	struct allocator_flow flow = allocator_flow_of(&flows, symbol->start);

	return !flow.serves_itself && flow.helper.start;
}

/* False if there are none. */
static bool add_library_entries(const struct allocator_search *search, bool has_own_new)
{
	struct allocator_flows flows CLEANUP_IN_PLACE(allocator_flows_free) = {0};
	entry_list entries CLEANUP_VEC = {0};

	find_named(search, has_own_new ? library_entry_named : c_entry_named, &entries);

	struct code_part helpers = find_helpers(search, &entries);

	VEC_FOR (entry, entries)
		*int_map_place(&flows.hooked, entry->symbol->start) = 1;
	VEC_FOR (entry, entries) {
		flows.references.map = file_map(search->hooked);
		entry->entry.never_jumps_on = !may_jump_to_entry(&flows, entry->symbol->start);
		if (!passes_through_helper(search, entry->symbol))
			add_entry(search, entry->symbol, entry->entry, helpers);
	}
	return entries.count > 0;
}

/* Hooks the functions of an allocator that serves requests itself. Returns why not, or NULL. */
static const char *add_own_allocator(const struct allocator_search *search, const entry_list *own,
				     bool may_be_inlined, uint64_t announcer)
{
	struct allocator_flows flows CLEANUP_IN_PLACE(allocator_flows_free) = {
		.references.map = file_map(search->hooked)};

	VEC_FOR (function, *own)
		*int_map_place(&flows.hooked, function->symbol->start) = 1;
	VEC_FOR (function, *own)
		if (allocator_flow_of(&flows, function->symbol->start).has_several_helpers)
			return "serves some requests itself, and passes others on in too many ways to count each once";
	if (may_be_inlined && is_hooked_allocator_inlined(&flows, announcer))
		return WAS_INLINED;
	VEC_FOR (function, *own) {
		function->entry.may_resize = true;
		add_entry(search, function->symbol, function->entry,
			  allocator_flow_of(&flows, function->symbol->start).helper);
	}
	return NULL;
}

static void report_own_allocator(const struct allocator_search *search, const char *what,
				 const char *obstacle, const char *remedy_for_inlining)
{
	char *reason CLEANUP(free) =
		format_string("its %s %s%s", what, obstacle,
			      strcmp(obstacle, WAS_INLINED) == 0 ? remedy_for_inlining : "");

	report_hidden_allocator(search->findings, search->messages, search->path, reason);
}

/* A form that only passes its request on needs no hook, unless it rounds the size up. */
static void add_operator_new(const struct allocator_search *search)
{
	struct allocator_flows flows CLEANUP_IN_PLACE(allocator_flows_free) = {0};
	entry_list forms CLEANUP_VEC = {0};
	entry_list own CLEANUP_VEC = {0};

	find_named(search, operator_new_named, &forms);
	VEC_FOR (form, forms) {
		flows.references.map = file_map(search->hooked);

		struct allocator_flow flow = allocator_flow_of(&flows, form->symbol->start);

		if (c_entry_of(file_map(search->hooked),
			       (struct reference){.address = form->symbol->start})
			    .kind)
			continue;
		if (flow.serves_itself) {
			*VEC_ADD(own) = *form;
		} else if (text_ends_with(form->symbol->raw, "align_val_t") && flow.calls_on &&
			   !flow.jumps_on && !flow.helper.start) {
			form->entry.is_optional = true;
			add_entry(search, form->symbol, form->entry, flow.helper);
		}
	}

	/* In a library it may be overridden, which keeps the compiler from inlining it. */
	const char *obstacle =
		own.count ? add_own_allocator(search, &own, elf_is_executable(search->file), 0)
			  : NULL;

	if (obstacle)
		report_own_allocator(search, "operator new", obstacle, "; mark it noinline");
}

/*
 * If it only shuffles its arguments and jumps on, its callers may do that themselves. The callee
 * may have lost those that it does not use, so this sees where the size goes.
 */
static struct named_entry find_callee(struct allocator_flows *flows,
				      const struct named_entry *function)
{
	static const uint8_t x86_arguments[] = {X86_RDI, X86_RSI, X86_RDX, X86_RCX, X86_R8};
	static const uint8_t arm64_arguments[] = {0, 1, 2, 3, 4};
	struct code_map *map = flows->references.map;
	int machine = map->file->header.e_machine;
	const uint8_t *arguments = machine == EM_X86_64 ? x86_arguments : arm64_arguments;
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};
	uint32_t holders = 1U << arguments[function->entry.size_argument];
	struct named_entry callee = {.entry = function->entry};

	code_map_decode(map, listed_function_at(map, function->symbol->start), &listing);
	VEC_FOR (instruction, listing.code) {
		if (instruction->flow != FLOW_ONWARD) {
			uint64_t start =
				reference_of(&flows->references, &listing, instruction).address;

			if (instruction == VEC_LAST(listing.code) && !falls_through(instruction) &&
			    listed_function_at(map, start).start)
				callee.symbol = symbol_table_find(map->symbols, start);
			break;
		}

		struct register_effect effect = register_effect_of(
			machine, listing_bytes(&listing, instruction->address), instruction);
		bool copies_size = effect.source != NO_REGISTER && holders >> effect.source & 1;

		holders = copies_size ? holders | effect.written : holders & ~effect.written;
	}
	/* A method of GlobalAlloc takes the size last. */
	for (uint8_t place = function->entry.kind == REALLOCATES ? 5 : 3; place-- > 0;)
		if (holders >> arguments[place] & 1) {
			callee.entry.size_argument = place;
			return callee;
		}
	return (struct named_entry){0};
}

static bool has_entry_at(const entry_list *all, uint64_t start)
{
	VEC_FOR (function, *all)
		if (function->symbol->start == start)
			return true;
	return false;
}

static const char *add_own_rust_allocator(const struct allocator_search *search,
					  struct allocator_flows *flows, entry_list *own)
{
	/* LTO inlines this empty function, and may change what arguments the others take. */
	const struct symbol *announcer = symbol_with(search, "__rust_no_alloc_shim_is_unstable");

	if (!announcer)
		return WAS_INLINED;
	for (size_t i = 0; i < own->count; i++) {
		struct named_entry callee = find_callee(flows, &own->items[i]);

		if (callee.symbol && !has_entry_at(own, callee.symbol->start) &&
		    !c_entry_of(file_map(search->hooked),
				(struct reference){.address = callee.symbol->start})
			     .kind)
			*VEC_ADD(*own) = callee;
	}
	return add_own_allocator(search, own, true, announcer->start);
}

static void add_rust_allocator(const struct allocator_search *search)
{
	struct allocator_flows flows CLEANUP_IN_PLACE(allocator_flows_free) = {
		.references.map = file_map(search->hooked)};
	const struct symbol *plain = NULL;
	const char *obstacle = NULL;
	entry_list own CLEANUP_VEC = {0};

	find_named(search, rust_entry_named, &own);
	VEC_FOR (function, own)
		if (function->entry.kind == ALLOCATES)
			plain = function->symbol;
	if (plain && allocator_flow_of(&flows, plain->start).serves_itself)
		obstacle = add_own_rust_allocator(search, &flows, &own);
	else if (!plain && !has_only_passing_allocator(&flows))
		obstacle = symbol_with(search, "rust_begin_unwind") ||
					   symbol_with(search, "9panicking")
				   ? WAS_INLINED
				   : "has no symbols; use a build that is not stripped";
	if (obstacle)
		report_own_allocator(search, "global allocator", obstacle,
				     "; mark its methods #[inline(never)], and build without LTO");
}

/* For a program that has no entries itself. NULL if it seems to use a library's. */
static const char *why_hidden(const struct elf_file *file)
{
	char *interpreter CLEANUP(free) = elf_interpreter(file);

	if (!interpreter || elf_section_has_text(file, ".rodata", "<jemalloc>: ") ||
	    elf_section_has_text(file, ".rodata", "mimalloc: warning") ||
	    elf_section_has_text(file, ".rodata", "src/tcmalloc.cc"))
		return "its allocator is linked in, and has no symbols; use a build that is not stripped";
	return NULL;
}

/* With no spans, a launcher's is of no interest, but a library's may serve the program's spans. */
static bool has_rust_allocator(const struct allocator_search *search)
{
	if (symbol_with(search, "__rust_realloc"))
		return search->may_have_spans || !elf_is_executable(search->file);
	return search->may_have_spans && elf_section_has_text(search->file, ".rodata", "/rustc/") &&
	       elf_section_has_text(search->file, ".rodata", "memory allocation of ");
}

/* These libraries serve `operator new` as they do malloc. */
static bool has_library_with_own_new(const struct allocator_search *search)
{
	VEC_FOR (symbol, *search->symbols)
		if (text_after(symbol->raw, "mi_malloc") || strcmp(symbol->raw, "tc_malloc") == 0 ||
		    (text_ends_with(symbol->raw, "mallocx") && c_entry_named(symbol->raw).kind))
			return true;
	return false;
}

void hook_allocators(struct allocator_findings *findings, struct hooked_file *file,
		     struct messages *messages)
{
	const struct binary *binary = file->binary;
	const struct allocator_search *search = &(struct allocator_search){
		findings,
		messages,
		file,
		binary->file,
		binary->path,
		file_symbols(file),
		.may_have_spans = file->groups.count > 0 || binary->list.sites.count > 0};
	bool has_own_new = has_library_with_own_new(search);
	bool has_entries = add_library_entries(search, has_own_new);
	bool is_program = search->may_have_spans && elf_is_executable(search->file);
	const char *reason = is_program && !has_entries ? why_hidden(search->file) : NULL;

	if (is_program && elf_has_go_code(search->file))
		reason = "Go has an allocator of its own";
	if (reason) {
		report_hidden_allocator(search->findings, search->messages, search->path, reason);
		return;
	}
	if (!has_own_new)
		add_operator_new(search);
	if (has_rust_allocator(search))
		add_rust_allocator(search);
}
