#include "cmd/cargo_options.h"

#include <ctype.h>
#include <string.h>

static bool has_cargo_flag(char *const *argv)
{
	while (*argv && strcmp(*argv, "--cargo") != 0 && strcmp(*argv, "--") != 0)
		argv++;
	return *argv && strcmp(*argv, "--cargo") == 0;
}

/* From -p PID. No package's name begins with a digit. */
static bool claims_package(char *const *argv, const char *value)
{
	return has_cargo_flag(argv) && value && !isdigit((unsigned char)*value);
}

/* From --lib PATH. */
static bool claims_no_path(char *const *argv, const char *value)
{
	return has_cargo_flag(argv) && (!value || *value == '-');
}

#define TEXT(field) SETS_TEXT(struct cargo_request, field)
#define FLAG(field) SETS_FLAG(struct cargo_request, field)

const struct option_spec cargo_option_specs[] = {
	{'r', "release", NULL, "build with the release profile, or --profile NAME",
	 FLAG(is_release)},
	{0, "profile", "NAME", NULL, TEXT(profile)},
	{0, "bin", "NAME", "run that binary, or --example, --bench or --test NAME", TEXT(bin)},
	{0, "example", "NAME", NULL, TEXT(example)},
	{0, "bench", "NAME", NULL, TEXT(bench)},
	{0, "test", "NAME", NULL, TEXT(test)},
	{0, "lib", NULL, "or the library's tests; also --cargo-lib", FLAG(is_library),
	 .claims = claims_no_path},
	{0, "cargo-lib", NULL, NULL, FLAG(is_library)},
	{0, "tests", NULL, "or the unit tests of a binary, which --bin may choose",
	 FLAG(has_tests)},
	{'p', "package", "NAME", "of that package of the workspace", TEXT(package),
	 .claims = claims_package},
	{0, "features", "LIST",
	 "as in Cargo, like --all-features, --no-default-features,\n"
	 "                           --manifest-path, --config, --target, --target-dir, --locked,\n"
	 "                           --offline, --frozen, -j and -q",
	 SETS(VALUE_TEXTS, struct cargo_request, features)},
	{0, "all-features", NULL, NULL, FLAG(has_all_features)},
	{0, "no-default-features", NULL, NULL, FLAG(has_no_default_features)},
	{0, "manifest-path", "FILE", NULL, TEXT(manifest_path)},
	{0, "config", "KEY=VALUE", NULL, SETS(VALUE_TEXTS, struct cargo_request, settings)},
	{0, "target", "TRIPLE", NULL, TEXT(target)},
	{0, "locked", NULL, NULL, FLAG(is_locked)},
	{0, "offline", NULL, NULL, FLAG(is_offline)},
	{0, "frozen", NULL, NULL, FLAG(is_frozen)},
	{0, "target-dir", "DIR", NULL, TEXT(target_directory)},
	{'j', "jobs", "N", NULL, TEXT(jobs)},
	{'q', "quiet", NULL, NULL, FLAG(is_quiet)},
	{0},
};

int cargo_options_check(const struct cargo_request *request, struct error *err)
{
	if (request->is_release && request->profile && strcmp(request->profile, "release") != 0)
		return fail_usage_with(err, "leave one out",
				       "--release and --profile name two profiles");
	return 0;
}
