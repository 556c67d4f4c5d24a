#include "run/package_choice.h"

#include <dwarf.h>
#include <string.h>
#include <unistd.h>

#include "base/lines.h"
#include "elf/binary.h"
#include "elf/code_origin.h"
#include "elf/demangle.h"
#include "run/asked_functions.h"
#include "run/build_files.h"

/* What the program's debug information has for one pattern, of the best way of asking so far. */
struct findings {
	enum asking asking;
	/* Plain ones. A glob's are left out. */
	struct name_table names;
	/* Those that define its functions, or that compile the standard library's. */
	struct name_table crates;
	bool is_inlined;
};

struct survey {
	const struct built_program *program;
	struct asked_functions asked;
	/* By pattern. */
	struct findings *findings;
	bool has_only_names;
	struct debug_info *info;
	struct debug_unit *unit;
	/* By the address of a symbol, which units share: that it has no more to tell. */
	struct int_map known;
	/* NULL if Cargo has not told of it. */
	const struct built_crate *main_crate;
	package_choice *choice;
	bool has_grown;
};

struct chosen_package *package_choice_find(const package_choice *choice, const char *package)
{
	VEC_FOR (chosen, *choice)
		if (strcmp(chosen->name, package) == 0)
			return chosen;
	return NULL;
}

static int compare_texts(const void *left, const void *right)
{
	return strcmp(*(char *const *)left, *(char *const *)right);
}

/* Returns whether it is new. The order of -f is no reason to build again. */
static bool choose(package_choice *choice, const char *package, const char *pattern)
{
	struct chosen_package *chosen = package_choice_find(choice, package);

	if (!chosen)
		(chosen = VEC_ADD(*choice))->name = copy_string(package);
	VEC_FOR (known, chosen->patterns)
		if (strcmp(*known, pattern) == 0)
			return false;
	*VEC_ADD(chosen->patterns) = copy_string(pattern);
	VEC_SORT(chosen->patterns, compare_texts);
	return true;
}

static void findings_free(struct findings *findings)
{
	name_table_free(&findings->names);
	name_table_free(&findings->crates);
	*findings = (struct findings){0};
}

static const char *defining_crate(struct debug_info *info, Dwarf_Die *function)
{
	Dwarf_Die outermost = declaration_of(function);
	Dwarf_Die scope;

	for (int i = 0; i < MAX_NESTING && debug_info_scope_of(info, &outermost, &scope); i++)
		outermost = scope;
	return dwarf_diename(&outermost) ?: "";
}

static bool is_built(const struct survey *survey, const char *name)
{
	VEC_FOR (crate, *survey->program->crates)
		if (strcmp(crate->name, name) == 0)
			return true;
	return false;
}

static bool begins_with(const char *text, const char *first, const char *second)
{
	return strncmp(text, first, strlen(first)) == 0 && text_after(text + strlen(first), second);
}

/* rustc names a unit "ROOT/@/NUMBER". NULL for one of the standard library's own. */
static const char *compiling_crate(const struct survey *survey)
{
	char *path CLEANUP(free) =
		unit_whole_path(survey->unit, dwarf_diename(&survey->unit->entry) ?: "");

	VEC_FOR (crate, *survey->program->crates)
		if (begins_with(path, crate->root_path, "/@/"))
			return crate->name;
	return NULL;
}

/* Returns whether the same symbol in another unit may tell more. */
static bool note_match(struct survey *survey, size_t number, Dwarf_Die *function,
		       const struct function_names *names, enum asking asking)
{
	struct findings *findings = &survey->findings[number];
	bool is_for_own_code = pattern_is_for_own_code(&survey->asked.patterns.items[number]);

	if (asking < findings->asking || (is_for_own_code && name_is_standard(names->own)))
		return false;
	if (asking > findings->asking)
		findings_free(findings);
	findings->asking = asking;
	findings->is_inlined |= dwarf_hasattr(function, DW_AT_inline);

	char *plain CLEANUP(free) =
		asking == ASKED_BY_GLOB ? NULL : plain_name(names->owner ?: names->own);
	const char *home = defining_crate(survey->info, function);
	const char *crate = is_built(survey, home) ? home
			    : is_for_own_code	   ? NULL
						   : compiling_crate(survey);

	if (plain)
		name_table_add(&findings->names, plain);
	if (crate)
		name_table_add(&findings->crates, crate);
	return crate != home || !findings->is_inlined;
}

static bool may_be_asked_for(const struct survey *survey, const char *own_name)
{
	uint64_t stem = name_stem(own_name);

	VEC_FOR (pattern, survey->asked.patterns)
		if (pattern->stem == stem)
			return true;
	return *own_name == '{';
}

static bool is_function_with_code(Dwarf_Die *entry)
{
	return dwarf_tag(entry) == DW_TAG_subprogram &&
	       (dwarf_hasattr(entry, DW_AT_inline) || dwarf_hasattr(entry, DW_AT_low_pc));
}

static void try_function(void *context, Dwarf_Die *function)
{
	struct survey *survey = context;
	const char *own_name = dwarf_diename(function) ?: "";
	const char *symbol = entry_linkage_name(function) ?: own_name;
	bool may_tell_more = false;
	Dwarf_Addr start;

	/* The linker puts what it has dropped at 0 or 1. */
	if (int_map_get(&survey->known, (uintptr_t)symbol) ||
	    (dwarf_lowpc(function, &start) == 0 && start <= 1) ||
	    (survey->has_only_names && !may_be_asked_for(survey, own_name)))
		return;

	struct function_names names CLEANUP_IN_PLACE(function_names_free) =
		function_names_of(symbol, text_after(own_name, "{async_fn#"));

	for (size_t i = 0; i < survey->asked.patterns.count; i++) {
		enum asking asking = asking_of(&survey->asked.patterns.items[i], &names);

		may_tell_more |= asking && note_match(survey, i, function, &names, asking);
	}
	if (!may_tell_more)
		*int_map_place(&survey->known, (uintptr_t)symbol) = true;
}

/* Unoptimised code has inlined only what it must, and its debug information shows that. */
static void choose_crate(struct survey *survey, const struct built_crate *crate,
			 const char *pattern, bool is_inlined)
{
	if (is_inlined || crate->is_optimised || survey->program->needs_values ||
	    (survey->main_crate && survey->main_crate->is_optimised))
		survey->has_grown |= choose(survey->choice, crate->package, pattern);
}

static void choose_for_own_code(struct survey *survey, const struct findings *findings)
{
	VEC_FOR (crate, *survey->program->crates) {
		char *pattern CLEANUP(free) = format_string("%s::*", crate->name);

		if (crate->is_local && !name_is_standard(pattern) &&
		    name_table_find(&findings->crates, crate->name) != NO_NAME)
			choose_crate(survey, crate, pattern, findings->is_inlined);
	}
}

/* Returns whether the build has the crate with which the pattern's path begins. */
static bool choose_first_part(struct survey *survey, const char *pattern, bool is_inlined)
{
	const char *path = pattern + strspn(pattern, "^<&");
	bool is_found = false;

	VEC_FOR (crate, *survey->program->crates)
		if (begins_with(path, crate->name, "::")) {
			choose_crate(survey, crate, pattern, is_inlined);
			is_found = true;
		}
	return is_found;
}

/* Nothing may be left of a tiny function. It is sought in the program's package, and then all. */
static void choose_for_unseen(struct survey *survey, const struct name_pattern *pattern,
			      const struct elf_file *file)
{
	uint64_t address;
	bool may_be_name = is_name(pattern) || *pattern->text == '<';
	bool had_grown = TAKE_LEAVING(survey->has_grown, false);

	if (!choose_first_part(survey, pattern->text, false) && may_be_name &&
	    !strstr(pattern->text, "+0x") && !elf_unique_symbol(file, pattern->text, &address) &&
	    !elf_imports_any(file, (const char *[]){pattern->text, NULL})) {
		if (survey->main_crate)
			choose_crate(survey, survey->main_crate, pattern->text, false);

		bool is_first_try = survey->has_grown;

		VEC_FOR (crate, *survey->program->crates)
			if (crate->is_local && !is_first_try)
				choose_crate(survey, crate, pattern->text, false);
	}
	survey->has_grown |= had_grown;
}

static void choose_for_seen(struct survey *survey, const struct name_pattern *pattern,
			    const struct findings *findings)
{
	const string_list *names = &findings->names.texts;

	/* The run refuses a suffix of several names. */
	if (findings->asking < ASKED_BY_GLOB && names->count > 1)
		return;
	VEC_FOR (crate, *survey->program->crates)
		if (name_table_find(&findings->crates, crate->name) != NO_NAME)
			choose_crate(survey, crate,
				     findings->asking == ASKED_BY_STANDARD_SUFFIX ? *names->items
										  : pattern->text,
				     findings->is_inlined);
	/* A trait's method may have other implementations, of which nothing is left. */
	if (findings->asking == ASKED_BY_NAME && *pattern->text != '<' &&
	    name_table_find(&findings->names, pattern->text) == NO_NAME)
		choose_first_part(survey, pattern->text, findings->is_inlined);
}

static void search_units(struct survey *survey)
{
	survey->has_only_names = true;
	VEC_FOR (pattern, survey->asked.patterns)
		survey->has_only_names &= is_name(pattern);
	VEC_FOR (unit, survey->info->units) {
		survey->unit = unit;
		if (dwarf_srclang(&unit->entry) == DW_LANG_Rust)
			skim_unit(&unit->entry, is_function_with_code, try_function, survey);
	}
}

static const struct built_crate *crate_of_program(const struct built_program *program,
						  const struct binary *binary)
{
	struct stat status;

	VEC_FOR (crate, *program->crates)
		if (crate->executable && stat(crate->executable, &status) == 0 &&
		    is_same_inode(&status, &binary->status))
			return crate;
	return NULL;
}

bool package_choice_extend(package_choice *choice, const struct built_program *program)
{
	binary_list files CLEANUP_IN_PLACE(binary_list_free) = {0};
	const struct binary *binary =
		binary_cache_open(&files, program->path, true, &(struct error){0});

	/* The launch will say what is wrong with it. */
	if (!binary)
		return false;

	struct debug_info info CLEANUP_IN_PLACE(debug_info_free);
	struct survey survey = {program, .info = &info, .choice = choice,
				.main_crate = crate_of_program(program, binary)};

	debug_info_open(&info, binary->file, program->path, -1, false);
	VEC_FOR (pattern, *program->patterns)
		asked_functions_add(&survey.asked, *pattern);
	survey.findings = allocate(survey.asked.patterns.count + 1, sizeof(struct findings));
	search_units(&survey);
	for (size_t i = 0; i < survey.asked.patterns.count; i++) {
		const struct name_pattern *pattern = &survey.asked.patterns.items[i];

		if (pattern_is_for_own_code(pattern))
			choose_for_own_code(&survey, &survey.findings[i]);
		else if (survey.findings[i].asking == NOT_ASKED)
			choose_for_unseen(&survey, pattern, binary->file);
		else
			choose_for_seen(&survey, pattern, &survey.findings[i]);
		findings_free(&survey.findings[i]);
	}
	free(survey.findings);
	int_map_free(&survey.known);
	asked_functions_free(&survey.asked);
	return survey.has_grown;
}

/* A line is a package, a space and a pattern. */
void package_choice_load(package_choice *choice, const char *path)
{
	struct lines lines CLEANUP_IN_PLACE(lines_free) = {0};

	if (lines_read_regular(&lines, path, &(struct error){0}) != 0)
		return;
	for (char *line; (line = lines_next(&lines));) {
		char *end = line + strcspn(line, " '=");

		if (end > line && TAKE_LEAVING(*end, '\0') == ' ' && end[1])
			choose(choice, line, end + 1);
	}
}

void package_choice_save(const package_choice *choice, const built_crates *crates, const char *path)
{
	string_list lines CLEANUP_IN_PLACE(string_list_free) = {0};

	VEC_FOR (crate, *crates) {
		const struct chosen_package *chosen = package_choice_find(choice, crate->package);

		for (size_t i = 0; chosen && i < chosen->patterns.count; i++)
			*VEC_ADD(lines) =
				format_string("%s %s", chosen->name, chosen->patterns.items[i]);
	}
	if (lines.count > 0)
		write_build_file(path, "w", &lines, &(struct error){0});
	else
		unlink(path);
}

void package_choice_free(package_choice *choice)
{
	VEC_FOR (chosen, *choice) {
		free(chosen->name);
		string_list_free(&chosen->patterns);
	}
	VEC_FREE(*choice);
}
