#include "engine/inproc/support.h"

#include <sys/xattr.h>
#include <unistd.h>

#include "core/machine.h"
#include "engine/inproc/agent_file.h"

static bool is_in_a_register(const struct arg_spec *arg)
{
	return arg->kind != ARG_MEMORY &&
	       (arg->kind != ARG_REGISTER || arg->base <= LAST_SAVED_REGISTER);
}

static bool value_is_in_registers(const struct value_spec *value)
{
	return is_in_a_register(&value->arg) && is_in_a_register(&value->length);
}

static int fail_for_kernel_option(struct error *err)
{
	return fail_with(err, "use probes alone", "-f, --slow and --stuck need the kernel engine");
}

int inproc_check_site(const struct planned_site *planned, struct error *err)
{
	const struct site_spec *spec = &planned->spec;
	bool is_ours = planned->site->patch_distance && is_in_a_register(&spec->key) &&
		       value_is_in_registers(&spec->label);

	for (int i = 0; i < MAX_CONDITIONS; i++)
		is_ours &= value_is_in_registers(&spec->tested[i]);
	if (spec->pairing == PAIR_BY_STACK)
		return fail_for_kernel_option(err);
	return is_ours ? 0
		       : fail_with(
				 err, "make the probes with probe.h or the rust-perf-probe crate",
				 "%s:%s is not one of our own probes, and has no room for a patch",
				 planned->site->provider, planned->site->name);
}

const struct site *find_foreign_site(const site_plan *plan)
{
	struct error ignored;

	VEC_FOR (planned, *plan)
		if (inproc_check_site(planned, &ignored) != 0)
			return planned->site;
	return NULL;
}

/* The dynamic linker ignores LD_PRELOAD for a program that gains privileges. */
static bool gains_privileges(const char *path, const struct invoking_user *user)
{
	uid_t uid = user->is_other ? user->uid : getuid();
	gid_t gid = user->is_other ? user->gid : getgid();
	struct stat status = {0};

	stat(path, &status);
	return ((status.st_mode & S_ISUID) && status.st_uid != uid) ||
	       ((status.st_mode & S_ISGID) && status.st_gid != gid) ||
	       (uid != 0 && getxattr(path, "security.capability", NULL, 0) > 0);
}

int check_takes_agent(const struct program_file *program, const struct invoking_user *user,
		      struct error *err)
{
	if (program->is_elf && !program->interpreter)
		return fail_with(err, "link the program dynamically", "%s is a static program",
				 program->name);
	if (program->interpreter && !text_after(path_basename(program->interpreter), "ld-linux"))
		return fail_with(err, "link the program with glibc", "%s does not use glibc",
				 program->name);
	if (gains_privileges(program->path, user))
		return fail_with(err, "time a copy without the setuid bit or file capabilities",
				 "%s is setuid, or gains privileges in another way", program->name);
	return 0;
}

static int check_command(const struct target *target, struct error *err)
{
	const struct launch *launch = target->launch;

	if (!launch)
		return fail_with(err, "launch the program instead: rust_perf -b SPAN -- ./program",
				 "it cannot attach to a running process");
	return check_takes_agent(&(struct program_file){launch->path, launch->path,
							target->main_binary, target->interpreter},
				 &launch->options.user, err);
}

int inproc_check_run(const struct target *target, const struct engine_options *options,
		     struct error *err)
{
	if (!agent_is_built())
		return fail_with(err, "run on x86-64 or arm64", "it is not ported to this machine");
	/* Under a script, the functions are yet to be found. */
	if (options->query.settings.tracks_calls ||
	    (target->options->functions && !target->main_binary))
		return fail_for_kernel_option(err);
	return check_command(target, err);
}
