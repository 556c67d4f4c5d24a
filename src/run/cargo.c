#include "run/cargo.h"

#include <ctype.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <pwd.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>
#include <zlib.h>

#include "base/files.h"
#include "base/messages.h"
#include "base/text.h"
#include "run/cargo_flags.h"
#include "run/package_choice.h"
#include "run/rustc_wrapper.h"
#include "run/users_wrapper.h"

struct build {
	struct cargo_request request;
	const struct invoking_user *user;
	json_t *metadata;
	/* NULL leaves them to Cargo. */
	char *rustflags;
	/* Our own executable, which Cargo inherits. */
	int self_fd;
	/* Those with functions to keep out of line. */
	package_choice packages;
	/* The user's wrapper of rustc, or "". NULL until it is needed. */
	char *inner_wrapper;
	/* Those of the last build. */
	built_crates crates;
	/* The next command, and the NAME=VALUE settings that it gets. */
	string_list words;
	string_list environment;
};

static void build_free(struct build *build)
{
	json_decref(build->metadata);
	free(build->rustflags);
	close_at_scope_end(&build->self_fd);
	package_choice_free(&build->packages);
	free(build->inner_wrapper);
	built_crates_free(&build->crates);
	string_list_free(&build->words);
	string_list_free(&build->environment);
}

static void add_word(string_list *words, const char *word)
{
	*VEC_ADD(*words) = copy_string(word);
}

static void add_option(string_list *words, const char *option, const char *value)
{
	if (value)
		*VEC_ADD(*words) = format_string("%s=%s", option, value);
}

static void add_flag(string_list *words, const char *flag, bool is_set)
{
	if (is_set)
		add_word(words, flag);
}

/* A new string. sudo has a PATH of its own, without rustup's directory. */
static char *find_cargo(const struct invoking_user *user)
{
	const char *chosen = getenv("CARGO");
	const struct passwd *account = user->is_other ? getpwuid(user->uid) : NULL;
	char *own CLEANUP(free) =
		account ? format_string("%s/.cargo/bin/cargo", account->pw_dir) : NULL;

	if (chosen && *chosen)
		return copy_string(chosen);
	return own && access(own, X_OK) == 0 ? TAKE(own) : copy_string("cargo");
}

static void begin_command(struct build *build, const char *subcommand)
{
	const struct cargo_request *request = &build->request;
	string_list *words = &build->words;

	string_list_free(words);
	string_list_free(&build->environment);
	*VEC_ADD(*words) = find_cargo(build->user);
	add_word(words, subcommand);
	if (strcmp(subcommand, "config") != 0)
		add_option(words, "--manifest-path", request->manifest_path);
	VEC_FOR (setting, request->settings)
		add_option(words, "--config", *setting);
	add_flag(words, "--locked", request->is_locked);
	add_flag(words, "--offline", request->is_offline);
	add_flag(words, "--frozen", request->is_frozen);
}

/* Returns what Cargo printed. `*status` is its exit status, or -1 if it did not start. */
static FILE *run_cargo(struct build *build, bool is_silent, int *status, struct error *err)
{
	FILE *printed CLEANUP(fclose) = open_scratch_file(err);

	*status = -1;
	if (!printed)
		return NULL;
	*VEC_ADD(build->words) = NULL;

	struct launch_options options = {.argv = build->words.items,
					 .user = *build->user,
					 .is_off_the_terminal = is_silent,
					 .output_fd = fileno(printed)};
	struct launch *launch CLEANUP(launch_free) = launch_new(&options, err);

	if (!launch) {
		remedy(err,
		       "install Rust and put cargo on the PATH or in $CARGO (https://rustup.rs), or name a program that is built");
		return NULL;
	}
	VEC_FOR (setting, build->environment)
		add_word(&launch->environment, *setting);
	*status = launch_run(launch, err);
	rewind(printed);
	return *status == 0 ? TAKE(printed) : NULL;
}

static json_t *read_metadata(struct build *build, struct error *err)
{
	int status;

	begin_command(build, "metadata");
	add_word(&build->words, "--no-deps");
	add_word(&build->words, "--format-version=1");
	add_option(&build->environment, "CARGO_TARGET_DIR", build->request.target_directory);

	FILE *printed CLEANUP(fclose) = run_cargo(build, false, &status, err);
	json_t *metadata = printed ? json_loadf(printed, 0, NULL) : NULL;

	if (!metadata && status >= 0)
		fail_with(
			err,
			"run it inside a project with a valid Cargo.toml, or name a program that is built",
			"no Cargo project here: cargo metadata failed, as it says above");
	return metadata;
}

/* With --frozen, `cargo tree` fetches and writes nothing. It queries rustc before it can fail. */
static void choose_rustflags(struct build *build)
{
	int flags_fd CLEANUP(close) = memfd_create("rustflags", 0);
	struct messages messages CLEANUP_IN_PLACE(messages_free) = {0};
	struct error ignored = {0};
	char flags[ARG_MAX];
	int status;

	begin_command(build, "tree");
	add_flag(&build->words, "--frozen", !build->request.is_frozen);
	add_option(&build->words, "--target", build->request.target);
	add_option(&build->environment, "RUSTC_WRAPPER", fd_path(build->self_fd).text);
	add_word(&build->environment, "RUSTC_WORKSPACE_WRAPPER=");
	add_word(&build->environment, "CARGO_CACHE_RUSTC_INFO=0");
	*VEC_ADD(build->environment) = format_string(FLAGS_FD_VARIABLE "=%d", flags_fd);

	FILE *tree = run_cargo(build, true, &status, &ignored);

	if (tree)
		fclose(tree);
	if (read_small_file(fd_path(flags_fd).text, flags, sizeof(flags)) > 0)
		build->rustflags = copy_string(flags);
	if (!strstr(flags, NO_MERGING_FLAG))
		warn_user(&messages, "before Rust 1.95, equal functions may be counted as one");
}

/* A new string. Only an unstable command prints a setting. It runs no compiler. */
static char *read_configured_wrapper(struct build *build)
{
	char *line CLEANUP(free) = NULL;
	int status;

	begin_command(build, "config");
	add_word(&build->words, "get");
	add_word(&build->words, "build.rustc-wrapper");
	add_word(&build->words, "--show-origin");
	add_word(&build->words, "-Zunstable-options");
	add_word(&build->environment, "RUSTC_BOOTSTRAP=1");

	FILE *printed CLEANUP(fclose) = run_cargo(build, true, &status, &(struct error){0});

	return printed && getline(&line, &(size_t){0}, printed) > 0 ? wrapper_of_setting(line)
								    : copy_string("");
}

static const char *subcommand_of(const struct cargo_request *request)
{
	if (request->bench)
		return "bench";
	return request->test || request->is_library || request->has_tests ? "test" : "run";
}

static const char *profile_of(const struct cargo_request *request)
{
	if (request->profile)
		return request->profile;
	if (request->is_release)
		return "release";
	return strcmp(subcommand_of(request), "run") == 0 ? "dev" : subcommand_of(request);
}

static size_t count_things_to_run(const struct cargo_request *request)
{
	return (size_t) !!request->bin + !!request->example + !!request->bench + !!request->test +
	       request->is_library;
}

static void add_selection(string_list *words, const struct cargo_request *request)
{
	add_option(words, "--profile", profile_of(request));
	add_option(words, "--package", request->package);
	add_option(words, "--bin", request->bin);
	add_option(words, "--example", request->example);
	add_option(words, "--bench", request->bench);
	add_option(words, "--test", request->test);
	add_option(words, "--target", request->target);
	add_flag(words, "--lib", request->is_library);
	/* Beside a choice, it would add all the other tests. */
	add_flag(words, "--tests", request->has_tests && count_things_to_run(request) == 0);
	VEC_FOR (features, request->features)
		add_option(words, "--features", *features);
	add_flag(words, "--all-features", request->has_all_features);
	add_flag(words, "--no-default-features", request->has_no_default_features);
}

/* A package's own settings outrank its profile's. */
static void add_debug_info(struct build *build, const char *package)
{
	const char *profile = profile_of(&build->request);
	string_list *words = &build->words;
	char *table CLEANUP(free) =
		package ? format_string("--config=profile.%s.package.'%s'", profile, package)
			: format_string("--config=profile.%s", profile);
	bool is_marked = package && package_choice_find(&build->packages, package);
	/* For functions alone, the wrapper sees to that in the crates that have them. */
	bool is_full = build->request.needs_values && build->request.has_other_hooks;

	*VEC_ADD(*words) =
		format_string("%s.strip=%s", table, is_marked ? "'" MARKING_STRIP "'" : "false");
	*VEC_ADD(*words) = format_string("%s.debug=%d", table, is_full ? 2 : 1);
	*VEC_ADD(*words) = format_string("%s.split-debuginfo='off'", table);
}

static bool keeps_values(const struct build *build)
{
	return build->request.needs_values || build->request.reads_values;
}

/* A build script may run the wrapper too, and close our descriptor first. */
static void add_wrapper(struct build *build)
{
	char *own CLEANUP(free) = build->user->is_other ? NULL : realpath("/proc/self/exe", NULL);
	char *path CLEANUP(free) =
		copy_string(own && !strpbrk(own, "'\n") ? own : fd_path(build->self_fd).text);

	/* A crate that reads the variable is built again whenever that changes. */
	if (getenv("RUSTC_WRAPPER"))
		add_option(&build->environment, "RUSTC_WRAPPER", path);
	else
		*VEC_ADD(build->words) = format_string("--config=build.rustc-wrapper='%s'", path);
	add_option(&build->environment, INNER_WRAPPER_VARIABLE, build->inner_wrapper);
	VEC_FOR (package, build->packages) {
		add_debug_info(build, package->name);
		*VEC_ADD(build->environment) =
			wrapper_setting(package->name, &package->patterns, keeps_values(build));
	}
}

/*
 * A variable replaces a runner of the user's, which --config would add to. The setting is for any
 * other target. By a descriptor, our path has no space, and is in reach of any user.
 */
static void add_runner(string_list *words, string_list *environment, int self_fd)
{
	static const char *const libraries[] = {"GNU", "MUSL"};
	char *runner CLEANUP(free) = format_string("%s " RUNNER_WORD, fd_path(self_fd).text);
	struct utsname system;

	uname(&system);
	for (char *at = system.machine; *at; at++)
		*at = (char)toupper(*at);
	for (size_t i = 0; i < COUNT_OF(libraries); i++)
		*VEC_ADD(*environment) = format_string("CARGO_TARGET_%s_UNKNOWN_LINUX_%s_RUNNER=%s",
						       system.machine, libraries[i], runner);
	*VEC_ADD(*words) = format_string("--config=target.'cfg(all(unix))'.runner='%s'", runner);
}

static bool is_selected(const json_t *package, const struct cargo_request *request,
			const json_t *metadata)
{
	if (request->package)
		return strcmp(text_at(package, "name"), request->package) == 0;
	return has_text(json_object_get(metadata, "workspace_default_members"),
			text_at(package, "id"));
}

/* Whether Cargo can tell which binary to run, or else why it cannot. */
static bool is_binary_evident(const struct cargo_request *request, const json_t *metadata)
{
	const json_t *package;
	const json_t *target;
	size_t index;
	size_t place;
	size_t packages = 0;
	size_t binaries = 0;

	json_array_foreach (json_object_get(metadata, "packages"), index, package) {
		if (!is_selected(package, request, metadata))
			continue;
		if (*text_at(package, "default_run"))
			return true;
		packages++;
		json_array_foreach (json_object_get(package, "targets"), place, target)
			binaries += has_text(json_object_get(target, "kind"), "bin");
	}
	return packages == 0 || binaries == 1;
}

static int fail_several(const char *what, const string_list *names, struct error *err)
{
	char *list CLEANUP(free) = copy_string(path_basename(*names->items));

	for (size_t i = 1; i < names->count; i++)
		free(TAKE_LEAVING(list,
				  format_string("%s, %s", list, path_basename(names->items[i]))));
	return fail_usage_with(err,
			       "choose one with --bin NAME or its like, and --package if need be",
			       "the project has several %s: %s", what, list);
}

static void begin_build(struct build *build, const char *subcommand)
{
	const json_t *package;
	size_t index;
	char *directory CLEANUP(free) =
		format_string("%s/rust_perf", text_at(build->metadata, "target_directory"));

	begin_command(build, subcommand);
	add_option(&build->words, "--jobs", build->request.jobs);
	add_flag(&build->words, "--quiet", build->request.is_quiet);
	add_selection(&build->words, &build->request);
	add_word(&build->words, "--message-format=json-render-diagnostics");
	add_debug_info(build, NULL);
	add_debug_info(build, "*");
	json_array_foreach (json_object_get(build->metadata, "packages"), index, package)
		add_debug_info(build, text_at(package, "name"));
	add_option(&build->words, "--target-dir", directory);
	add_option(&build->environment, "CARGO_BUILD_BUILD_DIR", directory);
	add_option(&build->environment, "CARGO_ENCODED_RUSTFLAGS", build->rustflags);
}

static FILE *finish_build(struct build *build, struct error *err)
{
	int status;
	FILE *printed = run_cargo(build, false, &status, err);

	if (status > 0)
		fail_with(err, "correct what Cargo reports above",
			  "the build failed: cargo ended with status %d", status);
	if (printed) {
		built_crates_read(&build->crates, printed);
		rewind(printed);
	}
	return printed;
}

/* The features may leave only one of several, which `cargo run` does not consider. */
static char *find_only_binary(struct build *build, struct error *err)
{
	string_list names CLEANUP_IN_PLACE(string_list_free) = {0};

	begin_build(build, "build");

	FILE *printed CLEANUP(fclose) = finish_build(build, err);

	if (!printed)
		return NULL;
	VEC_FOR (crate, build->crates)
		if (crate->executable)
			add_word(&names, crate->target);
	if (names.count == 1)
		return copy_string(*names.items);
	if (names.count > 1)
		fail_several("binaries", &names, err);
	else
		fail_with(err,
			  "choose what to run with --example, --bench, --test, --lib or --package",
			  "the project has no binary");
	return NULL;
}

static int read_only_run(FILE *printed, struct cargo_run *run, struct error *err)
{
	string_list paths CLEANUP_IN_PLACE(string_list_free) = {0};

	for (struct cargo_run next = {0}; cargo_run_read(&next, printed);
	     next = (struct cargo_run){0}) {
		add_word(&paths, *next.words.items);
		cargo_run_free(run);
		*run = next;
	}
	if (paths.count == 0)
		return fail_with(err,
				 "check its name and features, and set no runner with --config",
				 "Cargo found nothing to run");
	return paths.count == 1 ? 0 : fail_several("programs to run", &paths, err);
}

static int build_once(struct build *build, char **arguments, struct cargo_run *run,
		      struct error *err)
{
	if (build->packages.count > 0 && !build->inner_wrapper)
		build->inner_wrapper = wrapper_of_environment() ?: read_configured_wrapper(build);
	begin_build(build, subcommand_of(&build->request));
	if (build->packages.count > 0)
		add_wrapper(build);
	add_runner(&build->words, &build->environment, build->self_fd);
	add_word(&build->words, "--");
	for (; arguments && *arguments; arguments++)
		add_word(&build->words, *arguments);

	FILE *printed CLEANUP(fclose) = finish_build(build, err);

	return printed ? read_only_run(printed, run, err) : -1;
}

/* A new string: a file for each program and set of patterns. */
static char *path_of_choice(const struct build *build)
{
	string_list key CLEANUP_IN_PLACE(string_list_free) = {0};
	uLong sum = keeps_values(build);

	add_selection(&key, &build->request);
	VEC_FOR (pattern, build->request.functions)
		add_word(&key, *pattern);
	VEC_FOR (word, key)
		sum = crc32(sum, (const void *)*word, (uInt)strlen(*word) + 1);
	return format_string("%s/rust_perf/.packages-%08lx",
			     text_at(build->metadata, "target_directory"), sum);
}

static char *path_of_program(const struct cargo_run *run)
{
	const char *path = *run->words.items;

	return *path == '/' ? copy_string(path) : format_string("%s/%s", run->directory, path);
}

/* Each build may show more packages that define the functions. As a rule the first shows all. */
static int build_for_functions(struct build *build, char **arguments, struct cargo_run *run,
			       struct error *err)
{
	char *program CLEANUP(free) = NULL;
	char *saved CLEANUP(free) = path_of_choice(build);

	begin_file_access_as(build->user);
	package_choice_load(&build->packages, saved);
	end_file_access_as(build->user);
	do {
		if (build_once(build, arguments, run, err) != 0)
			return -1;
		free(TAKE_LEAVING(program, path_of_program(run)));
	} while (package_choice_extend(&build->packages,
				       &(struct built_program){program, &build->crates,
							       &build->request.functions,
							       keeps_values(build)}));
	begin_file_access_as(build->user);
	package_choice_save(&build->packages, &build->crates, saved);
	if (build->packages.count > 0)
		kept_functions_read_for(&run->kept, program);
	end_file_access_as(build->user);
	return 0;
}

int cargo_build(const struct cargo_request *request, char **arguments,
		const struct invoking_user *user, struct cargo_run *run, struct error *err)
{
	struct build build CLEANUP_IN_PLACE(build_free) = {
		.request = *request, .user = user, .self_fd = open("/proc/self/exe", O_PATH)};
	char *binary CLEANUP(free) = NULL;

	if (count_things_to_run(request) > 1)
		return fail_usage_with(
			err, "give only one of --bin, --example, --bench, --test and --lib",
			"more than one thing to run");
	if (request->has_tests && request->bench)
		return fail_usage_with(err, "give only one of --tests and --bench",
				       "more than one thing to run");
	VEC_FOR (setting, request->settings)
		if (strstr(*setting, ".runner"))
			return fail_usage_with(err, "leave it out: rust_perf is the runner",
					       "--config sets a runner");
	if (!(build.metadata = read_metadata(&build, err)))
		return -1;
	choose_rustflags(&build);
	if (count_things_to_run(request) == 0 && !request->has_tests &&
	    !is_binary_evident(request, build.metadata)) {
		binary = find_only_binary(&build, err);
		if (!binary)
			return -1;
		build.request.bin = binary;
	}
	if ((request->functions.count ? build_for_functions : build_once)(&build, arguments, run,
									  err) != 0)
		return -1;
	VEC_FOR (setting, build.environment)
		cargo_run_restore(run, *setting);
	/* Else timings that we have slowed would become the user's baseline. */
	if (request->bench && !getenv("CRITERION_HOME"))
		*VEC_INSERT(run->environment, run->environment.count - 1) =
			format_string("CRITERION_HOME=%s/rust_perf/criterion",
				      text_at(build.metadata, "target_directory"));
	return 0;
}

bool cargo_request_is_empty(const struct cargo_request *request)
{
	return count_things_to_run(request) == 0 && !request->has_tests &&
	       !request->manifest_path && !request->package && !request->profile &&
	       !request->target && !request->features.count && !request->settings.count &&
	       !request->has_all_features && !request->has_no_default_features &&
	       !request->is_release && !request->is_locked && !request->is_offline &&
	       !request->is_frozen && !request->is_quiet && !request->jobs &&
	       !request->target_directory;
}

void cargo_request_free(struct cargo_request *request)
{
	string_list_free(&request->features);
	string_list_free(&request->settings);
	string_list_free(&request->functions);
}
