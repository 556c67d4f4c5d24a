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

const struct site *find_foreign_site(const site_plan *plan)
{
	VEC_FOR (planned, *plan) {
		bool is_ours = planned->site->patch_distance &&
			       is_in_a_register(&planned->spec.key) &&
			       value_is_in_registers(&planned->spec.label);

		for (int i = 0; i < MAX_CONDITIONS; i++)
			is_ours &= value_is_in_registers(&planned->spec.tested[i]);
		if (!is_ours)
			return planned->site;
	}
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

int inproc_check(const struct target *target, const struct span_set *spans,
		 const struct engine_options *options, struct error *err)
{
	site_plan plan CLEANUP_IN_PLACE(site_plan_free) = {0};

	if (!agent_is_built())
		return fail_with(err, "run on x86-64 or arm64", "it is not ported to this machine");
	if (spans->request->functions.patterns.count > 0 || options->query.settings.tracks_calls)
		return fail_with(err, "use probes alone",
				 "-f, --slow and --stuck need the kernel engine");
	if (check_command(target, err) != 0)
		return -1;
	VEC_FOR (binary, target->cache)
		site_plan_add(&plan, *binary, spans, 0, &options->query, NULL);

	const struct site *foreign = find_foreign_site(&plan);

	if (foreign)
		return fail_with(err, "make the probes with probe.h or the rust-perf-probe crate",
				 "%s:%s is not one of our own probes, and has no room for a patch",
				 foreign->provider, foreign->name);
	return 0;
}
