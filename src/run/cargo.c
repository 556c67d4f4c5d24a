#include "run/cargo.h"

#include <string.h>

#include "base/files.h"
#include "base/json.h"
#include "base/text.h"
#include "process/launch.h"

static void add_word(string_list *words, const char *word)
{
	*VEC_ADD(*words) = copy_string(word);
}

static void add_option(string_list *words, const char *option, const char *value)
{
	if (value)
		*VEC_ADD(*words) = format_string("%s=%s", option, value);
}

static void begin_command(string_list *words, const char *subcommand,
			  const struct cargo_request *request)
{
	const char *cargo = getenv("CARGO");

	add_word(words, cargo && *cargo ? cargo : "cargo");
	add_word(words, subcommand);
	add_option(words, "--manifest-path", request->manifest_path);
}

/* Returns what Cargo printed. `*status` is its exit status, or -1 if it did not start. */
static FILE *run_cargo(string_list *words, const char *setting, const struct invoking_user *user,
		       int *status, struct error *err)
{
	FILE *printed CLEANUP(fclose) = open_scratch_file(err);

	*status = -1;
	if (!printed)
		return NULL;
	*VEC_ADD(*words) = NULL;

	struct launch_options options = {
		.argv = words->items, .user = *user, .output_fd = fileno(printed)};
	struct launch *launch CLEANUP(launch_free) = launch_new(&options, err);

	if (!launch) {
		remedy(err,
		       "install Rust and put cargo on the PATH (https://rustup.rs), or name a program that is built");
		return NULL;
	}
	if (setting)
		add_word(&launch->environment, setting);
	*status = launch_run(launch, err);
	rewind(printed);
	return *status == 0 ? TAKE(printed) : NULL;
}

static json_t *read_metadata(const struct cargo_request *request, const struct invoking_user *user,
			     struct error *err)
{
	string_list words CLEANUP_IN_PLACE(string_list_free) = {0};
	int status;

	begin_command(&words, "metadata", request);
	add_word(&words, "--no-deps");
	add_word(&words, "--format-version=1");

	FILE *printed CLEANUP(fclose) = run_cargo(&words, NULL, user, &status, err);
	json_t *metadata = printed ? json_loadf(printed, 0, NULL) : NULL;

	if (!metadata && status >= 0)
		fail_with(
			err,
			"run it inside a project with a valid Cargo.toml, or name a program that is built",
			"no Cargo project here: cargo metadata failed, as it says above");
	return metadata;
}

static const char *text_at(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

static const char *profile_of(const struct cargo_request *request)
{
	if (request->profile)
		return request->profile;
	if (request->is_release)
		return "release";
	return request->bench ? "bench" : "dev";
}

static void add_selection(string_list *words, const struct cargo_request *request)
{
	add_option(words, "--profile", profile_of(request));
	add_option(words, "--package", request->package);
	add_option(words, "--bin", request->bin);
	add_option(words, "--example", request->example);
	add_option(words, "--bench", request->bench);
	add_option(words, "--test", request->test);
	VEC_FOR (features, request->features)
		add_option(words, "--features", *features);
	if (request->has_all_features)
		add_word(words, "--all-features");
	if (request->has_no_default_features)
		add_word(words, "--no-default-features");
}

/* Flags of a profile come on top of the user's own, wherever those are set. */
static void add_purpose(string_list *words, enum cargo_purpose purpose, const char *profile,
			const json_t *metadata)
{
	bool has_debug_information = strcmp(profile, "dev") == 0 || strcmp(profile, "test") == 0;

	*VEC_ADD(*words) = format_string("--config=profile.%s.strip=false", profile);
	if (purpose == CARGO_FOR_LINES && !has_debug_information)
		*VEC_ADD(*words) = format_string("--config=profile.%s.debug=1", profile);
	if (purpose != CARGO_FOR_CALLS)
		return;
	add_word(words, "-Zprofile-rustflags");
	*VEC_ADD(*words) =
		format_string("--config=profile.%s.rustflags=['-Zinstrument-mcount']", profile);
	*VEC_ADD(*words) =
		format_string("--config=profile.%s.build-override.rustflags=[]", profile);
	*VEC_ADD(*words) =
		format_string("--target-dir=%s/rust_perf", text_at(metadata, "target_directory"));
}

static bool is_default_run(const json_t *metadata, const json_t *artifact)
{
	const json_t *package;
	size_t index;

	json_array_foreach (json_object_get(metadata, "packages"), index, package)
		if (strcmp(text_at(package, "id"), text_at(artifact, "package_id")) == 0)
			return strcmp(text_at(package, "default_run"),
				      text_at(json_object_get(artifact, "target"), "name")) == 0;
	return false;
}

static const char *wanted_kind(const struct cargo_request *request)
{
	if (request->example)
		return "example";
	if (request->bench)
		return "bench";
	return request->test ? "test" : "bin";
}

static char *choose_executable(FILE *printed, const char *kind, const json_t *metadata,
			       struct error *err)
{
	string_list paths CLEANUP_IN_PLACE(string_list_free) = {0};
	string_list default_paths CLEANUP_IN_PLACE(string_list_free) = {0};
	char *names CLEANUP(free) = copy_string("");
	char *line CLEANUP(free) = NULL;

	for (size_t capacity = 0; getline(&line, &capacity, printed) > 0;) {
		json_t *artifact CLEANUP(json_decref) = json_loads(line, 0, NULL);
		const json_t *target = json_object_get(artifact, "target");
		const char *its_kind =
			json_string_value(json_array_get(json_object_get(target, "kind"), 0));

		if (!*text_at(artifact, "executable") || text_compare_optional(its_kind, kind) != 0)
			continue;

		char *before CLEANUP(free) = names;

		names = format_string("%s%s%s", before, *before ? ", " : "",
				      text_at(target, "name"));
		add_word(&paths, text_at(artifact, "executable"));
		if (is_default_run(metadata, artifact))
			add_word(&default_paths, text_at(artifact, "executable"));
	}
	if (paths.count == 1 || default_paths.count == 1)
		return copy_string(paths.count == 1 ? paths.items[0] : default_paths.items[0]);
	if (paths.count == 0)
		fail_with(err, "choose what to run with --example, --bench, --test or --package",
			  "the project has no binary");
	else
		fail_usage_with(err, "choose one with --bin NAME, and --package if need be",
				"the project has several binaries: %s", names);
	return NULL;
}

char *cargo_build(const struct cargo_request *request, enum cargo_purpose purpose,
		  const struct invoking_user *user, struct error *err)
{
	string_list words CLEANUP_IN_PLACE(string_list_free) = {0};
	int status;

	if (!!request->bin + !!request->example + !!request->bench + !!request->test > 1) {
		fail_usage_with(err, "give only one of --bin, --example, --bench and --test",
				"more than one thing to run");
		return NULL;
	}

	json_t *metadata CLEANUP(json_decref) = read_metadata(request, user, err);

	if (!metadata)
		return NULL;
	begin_command(&words, "build", request);
	add_word(&words, "--message-format=json-render-diagnostics");
	add_selection(&words, request);
	add_purpose(&words, purpose, profile_of(request), metadata);

	FILE *printed CLEANUP(fclose) =
		run_cargo(&words, purpose == CARGO_FOR_CALLS ? "RUSTC_BOOTSTRAP=1" : NULL, user,
			  &status, err);

	if (status > 0)
		fail_with(err, "correct what Cargo reports above",
			  "the build failed: cargo ended with status %d", status);
	return printed ? choose_executable(printed, wanted_kind(request), metadata, err) : NULL;
}
