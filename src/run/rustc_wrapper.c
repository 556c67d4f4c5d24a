#include "run/rustc_wrapper.h"

#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "process/launch.h"
#include "run/build_files.h"
#include "run/cargo_flags.h"
#include "run/forced_attributes.h"

/* A variable's value is one of these, and then each pattern behind a separator. */
#define WITH_VALUES "values"
#define WITHOUT_VALUES "calls"
#define SEPARATOR '\x1f'

/* One run of rustc that Cargo has asked for. */
struct compilation {
	/* They begin with the user's wrapper, if any. */
	string_list words;
	/* The path of its outputs, without an extension or "lib". */
	char *stem;
	/* Its package's, whether that is set or not. */
	char *variable;
	struct kept_functions kept;
	struct asked_functions asked;
	bool needs_values;
};

static void compilation_free(struct compilation *compilation)
{
	string_list_free(&compilation->words);
	free(compilation->stem);
	free(compilation->variable);
	kept_functions_free(&compilation->kept);
	asked_functions_free(&compilation->asked);
}

static char *variable_of(const char *package)
{
	char *variable = format_string("RUST_PERF_KEEP_%s", package);

	for (char *dash = variable; (dash = strchr(dash, '-'));)
		*dash = '_';
	return variable;
}

char *wrapper_setting(const char *package, const string_list *patterns, bool needs_values)
{
	char *variable CLEANUP(free) = variable_of(package);
	char *setting =
		format_string("%s=%s", variable, needs_values ? WITH_VALUES : WITHOUT_VALUES);

	VEC_FOR (pattern, *patterns)
		free(TAKE_LEAVING(setting, format_string("%s%c%s", setting, SEPARATOR, *pattern)));
	return setting;
}

/* What follows `start` in the last value of `option` that begins so, or NULL. */
static const char *option_value(const string_list *words, const char *option, const char *start)
{
	for (size_t i = words->count; i-- > 0;) {
		if (strncmp(words->items[i], option, strlen(option)) != 0)
			continue;

		const char *value = words->items[i] + strlen(option);

		if (!*value && i + 1 < words->count)
			value = words->items[i + 1];
		if (strncmp(value, start, strlen(start)) == 0)
			return value + strlen(start);
	}
	return NULL;
}

static void add_word(string_list *words, const char *word)
{
	*VEC_ADD(*words) = copy_string(word);
}

/* Cargo gives a crate with a shared library one name for all its builds, the plain one too. */
static bool is_of_this_build(const char *kept_path)
{
	struct kept_functions kept CLEANUP_IN_PLACE(kept_functions_free) = {0};

	kept_functions_read(&kept, kept_path);
	VEC_FOR (variable, kept.lists[KEPT_VARIABLES].texts)
		if (!getenv(*variable))
			return false;
	return true;
}

/* "NAME=FOLDER/libSTEM.rlib", or another extension. */
static void inherit_from(struct kept_functions *kept, const char *dependency)
{
	const char *path = strchr(dependency, '=');
	const char *file = path ? path_basename(++path) : "";
	const char *stem = text_after(file, "lib");
	char *beside CLEANUP(free) =
		stem ? format_string("%.*s%.*s" KEPT_FILE_SUFFIX, (int)(file - path), path,
				     (int)strcspn(stem, "."), stem)
		     : NULL;

	if (beside && is_of_this_build(beside))
		kept_functions_read(kept, beside);
}

/* Its package's, and those of its dependencies, whose generic and inline code it compiles. */
static void gather_patterns(struct compilation *compilation)
{
	struct name_table *variables = &compilation->kept.lists[KEPT_VARIABLES];

	for (size_t i = 1; i < compilation->words.count; i++)
		if (strcmp(compilation->words.items[i - 1], "--extern") == 0)
			inherit_from(&compilation->kept, compilation->words.items[i]);
	if (getenv(compilation->variable))
		name_table_add(variables, compilation->variable);
	VEC_FOR (variable, variables->texts) {
		string_list items CLEANUP_IN_PLACE(string_list_free) = {0};

		string_list_split(&items, getenv(*variable) ?: "", SEPARATOR);
		compilation->needs_values |= strcmp(*items.items, WITH_VALUES) == 0;
		for (size_t i = 1; i < items.count; i++)
			asked_functions_add(&compilation->asked, items.items[i]);
	}
}

/* Cargo's comes before the user's flags. */
static void remove_mark(string_list *words)
{
	for (size_t i = 1; i < words->count; i++)
		if (strcmp(words->items[i], "strip=" MARKING_STRIP) == 0) {
			free(TAKE_LEAVING(words->items[i], copy_string("strip=none")));
			return;
		}
}

/* Leaves out a build script, a macro, and what a build script compiles to try rustc. */
static bool begin_compilation(struct compilation *compilation)
{
	const string_list *words = &compilation->words;
	const char *crate = option_value(words, "--crate-name", "");
	const char *folder = option_value(words, "--out-dir", "");
	const char *package = getenv("CARGO_PKG_NAME");

	if (!crate || !folder || !package || !option_value(words, "-C", "metadata=") ||
	    text_after(crate, "build_script_") || option_value(words, "--crate-type", "proc-macro"))
		return false;
	compilation->stem = format_string("%s/%s%s", folder, crate,
					  option_value(words, "-C", "extra-filename=") ?: "");
	compilation->variable = variable_of(package);
	gather_patterns(compilation);
	return compilation->asked.patterns.count > 0;
}

static int run_rustc(string_list *words, bool is_silent, struct error *err)
{
	*VEC_ADD(*words) = NULL;

	struct launch_options options = {.argv = words->items, .is_off_the_terminal = is_silent};
	struct launch *launch CLEANUP(launch_free) = launch_new(&options, err);

	return launch ? launch_run(launch, err) : -1;
}

static bool list_functions(const struct compilation *compilation, struct llvm_module *module)
{
	static const char *const flags[] = {
		"--emit=llvm-ir",	 "-Cno-prepopulate-passes", "-Cpasses=name-anon-globals",
		"-Cdebuginfo=0",	 "-Ccodegen-units=1",	    "-Clto=off",
		"-Clinker-plugin-lto=no"};
	string_list words CLEANUP_IN_PLACE(string_list_free) = {0};
	char *folder CLEANUP(free) = format_string("%s.listing", compilation->stem);
	char *path CLEANUP(free) =
		format_string("%s/%s.ll", folder, path_basename(compilation->stem));

	VEC_FOR (word, compilation->words)
		if (words.count && strcmp(*VEC_LAST(words), "--out-dir") == 0)
			add_word(&words, folder);
		else if (!text_after(*word, "--emit="))
			add_word(&words, *word);
	for (size_t i = 0; i < COUNT_OF(flags); i++)
		add_word(&words, flags[i]);
	*VEC_ADD(words) = format_string("-Cincremental=%s", folder);

	FILE *text CLEANUP(fclose) =
		run_rustc(&words, true, &(struct error){0}) == 0 ? fopen(path, "re") : NULL;

	if (text)
		llvm_module_read(module, text);
	remove_build_folder(folder);
	return text;
}

/* An incremental build would else have 256 units of code, and a plain one has 16. */
static void stop_rustcs_inlining(struct compilation *compilation)
{
	string_list *words = &compilation->words;

	if (option_value(words, "-C", "incremental="))
		return;
	if (!option_value(words, "-C", "codegen-units="))
		add_word(words, "-Ccodegen-units=16");
	*VEC_ADD(*words) = format_string("-Cincremental=%s.incremental", compilation->stem);
}

/* These passes drop a parameter or a result, or change its form. No attribute stops them. */
static void keep_values(string_list *words)
{
	add_word(words, "-Cdebuginfo=2");
	if (option_value(words, NO_MERGING_FLAG, ""))
		add_word(words, "-Cllvm-args=-opt-disable=deadargelim,argpromotion,ipsccp");
}

static int note_variable(const struct compilation *compilation, struct error *err)
{
	string_list lines CLEANUP_IN_PLACE(string_list_free) = {0};
	char *path CLEANUP(free) = format_string("%s.d", compilation->stem);
	const char *value = getenv(compilation->variable);

	if (!value)
		return 0;

	char *escaped CLEANUP(free) = allocate(2 * strlen(value) + 1, 1);

	for (char *to = escaped; *value; value++) {
		if (strchr("\\\n\r", *value))
			*to++ = '\\';
		*to++ = (char)(*value == '\n' ? 'n' : *value == '\r' ? 'r' : *value);
	}
	*VEC_ADD(lines) = format_string("# env-dep:%s=%s", compilation->variable, escaped);
	return write_build_file(path, "a", &lines, err);
}

static int compile(struct compilation *compilation, struct error *err)
{
	string_list *words = &compilation->words;
	struct llvm_module module CLEANUP_IN_PLACE(llvm_module_free) = {0};
	string_list flags CLEANUP_IN_PLACE(string_list_free) = {0};
	char *kept_path CLEANUP(free) = format_string("%s" KEPT_FILE_SUFFIX, compilation->stem);
	/* No command line could hold them all. A caching wrapper must not know the file's name. */
	char *flags_word CLEANUP(free) = format_string("@%s.%d.flags", compilation->stem, getpid());
	bool is_optimised = strcmp(option_value(words, "-C", "opt-level=") ?: "0", "0") != 0;

	if (getenv(compilation->variable))
		remove_mark(words);

	bool is_listed = list_functions(compilation, &module);

	force_attributes(&module, &compilation->asked, is_optimised, &compilation->kept, &flags);
	llvm_module_free(&module);
	stop_rustcs_inlining(compilation);
	if (compilation->needs_values)
		keep_values(words);
	add_word(words, flags_word);
	/* Dependents begin before rustc has ended. */
	if (kept_functions_write(&compilation->kept, kept_path, err) != 0 ||
	    write_build_file(flags_word + 1, "w", &flags, err) != 0)
		return -1;

	int status = run_rustc(words, false, err);

	unlink(flags_word + 1);
	if (status == 0 && !is_listed)
		return fail_with(err, "build it yourself, and name the program in place of --cargo",
				 "cannot keep functions out of line: rustc wrote no IR for %s",
				 path_basename(compilation->stem));
	return status ?: note_variable(compilation, err);
}

int wrap_compilation(char **argv, struct error *err)
{
	struct compilation compilation CLEANUP_IN_PLACE(compilation_free) = {0};
	const char *inner = getenv(INNER_WRAPPER_VARIABLE) ?: "";

	if (*inner)
		add_word(&compilation.words, inner);
	/* The program's macros can read the environment. */
	if (getenv("RUSTC_WRAPPER"))
		setenv("RUSTC_WRAPPER", inner, true);
	unsetenv(INNER_WRAPPER_VARIABLE);
	for (; *argv; argv++)
		add_word(&compilation.words, *argv);
	if (begin_compilation(&compilation))
		return compile(&compilation, err);
	*VEC_ADD(compilation.words) = NULL;
	return become_rustc(compilation.words.items, err);
}
