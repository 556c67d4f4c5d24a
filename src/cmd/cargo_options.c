#include "cmd/cargo_options.h"

const struct option_spec cargo_option_specs[] = {
	{0, "release", NULL, "build with the release profile",
	 SETS_FLAG(struct cargo_request, is_release)},
	{0, "profile", "NAME", "or with that one", SETS_TEXT(struct cargo_request, profile)},
	{0, "bin", "NAME", "run that binary", SETS_TEXT(struct cargo_request, bin)},
	{0, "example", "NAME", "or that example", SETS_TEXT(struct cargo_request, example)},
	{0, "bench", "NAME", "or that benchmark", SETS_TEXT(struct cargo_request, bench)},
	{0, "test", "NAME", "or that test", SETS_TEXT(struct cargo_request, test)},
	{0, "package", "NAME", "of that package of the workspace",
	 SETS_TEXT(struct cargo_request, package)},
	{0, "features", "LIST", "with these features", ADDS_TEXT(struct cargo_request, features)},
	{0, "all-features", NULL, "with all of them",
	 SETS_FLAG(struct cargo_request, has_all_features)},
	{0, "no-default-features", NULL, "without the default ones",
	 SETS_FLAG(struct cargo_request, has_no_default_features)},
	{0, "manifest-path", "FILE", "the project's Cargo.toml",
	 SETS_TEXT(struct cargo_request, manifest_path)},
	{0},
};

bool cargo_request_is_empty(const struct cargo_request *request)
{
	return !request->manifest_path && !request->package && !request->bin && !request->example &&
	       !request->bench && !request->test && !request->profile && !request->features.count &&
	       !request->has_all_features && !request->has_no_default_features &&
	       !request->is_release;
}

int built_command_settle(struct built_command *command, enum cargo_purpose purpose,
			 struct run_options *run, struct command_line *line, struct error *err)
{
	struct invoking_user user = invoking_user(run->stays_root);

	if (!command->is_wanted && cargo_request_is_empty(&command->request))
		return 0;
	if (!command->is_wanted)
		return fail_usage_with(
			err, "add --cargo",
			"Cargo's options apply only to a program that is built here");
	if (run->target.kind != TARGET_NONE)
		return choose_target(&run->target, TARGET_COMMAND, err);

	char *path CLEANUP(free) = cargo_build(&command->request, purpose, &user, err);

	if (!path)
		return -1;
	launch_command_of(&command->words, path, line->after_dashes);
	line->after_dashes = command->words.items;
	return 0;
}

void built_command_free(struct built_command *command)
{
	string_list_free(&command->request.features);
	string_list_free(&command->words);
}
