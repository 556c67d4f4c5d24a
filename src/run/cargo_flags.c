#include "run/cargo_flags.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "process/launch.h"

static void add_flag(char **flags, const char *flag)
{
	free(TAKE_LEAVING(*flags, format_string("%s%s%s", *flags, **flags ? "\x1f" : "", flag)));
}

static bool rustc_accepts(char *rustc, char *flag)
{
	char *argv[] = {rustc, flag, "--print=sysroot", NULL};
	struct launch_options options = {.argv = argv, .is_off_the_terminal = true};
	struct error ignored = {0};
	struct launch *launch CLEANUP(launch_free) = launch_new(&options, &ignored);

	return launch && launch_run(launch, &ignored) == 0;
}

static bool ends_user_flags(char **word)
{
	bool is_target = word[0] && word[1] && strcmp(*word, "--target") == 0;
	const char *next = is_target ? word[2] : word[0];

	return !next || strcmp(next, "--crate-type") == 0;
}

static char *extend_user_flags(char *rustc, char **word)
{
	char *flags = copy_string("");

	for (; !ends_user_flags(word); word++)
		add_flag(&flags, *word);
	/* Only if need be, as GNU ld knows no such option. */
	if (strstr(flags, "--icf") || strstr(flags, "-icf="))
		add_flag(&flags, strstr(flags, "-Wl,") || strstr(flags, "-Xlinker")
					 ? "-Clink-arg=-Wl,--icf=none"
					 : "-Clink-arg=--icf=none");
	if (rustc_accepts(rustc, NO_MERGING_FLAG))
		add_flag(&flags, NO_MERGING_FLAG);
	return flags;
}

/* A query is: rustc - --crate-name ___ --print=file-names FLAGS [--target T] --crate-type ... */
int wrap_rustc(int argc, char **argv, int flags_fd, struct error *err)
{
	if (argc > 4 && strcmp(argv[4], "--print=file-names") == 0) {
		char *flags CLEANUP(free) = extend_user_flags(*argv, argv + 5);

		/* The last query wins: others are for the host, or lack the flags of a cfg. */
		if (pwrite(flags_fd, flags, strlen(flags) + 1, 0) < 0)
			return fail(err, "cannot pass on the flags: %s", strerror(errno));
	}
	return become_rustc(argv, err);
}

int become_rustc(char **argv, struct error *err)
{
	execvp(*argv, argv);
	return fail(err, "cannot run %s: %s", *argv, strerror(errno));
}
