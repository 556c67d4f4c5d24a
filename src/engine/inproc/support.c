#include "engine/inproc/support.h"

#include <sys/xattr.h>
#include <unistd.h>

#include "engine/inproc/agent_file.h"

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
		return 0;
	return check_takes_agent(&(struct program_file){launch->path, launch->path,
							target->main_binary, target->interpreter},
				 &launch->options.user, err);
}

int inproc_check_run(const struct target *target, const struct engine_options *options,
		     struct error *err)
{
	if (!agent_is_built())
		return fail_with(err, "run on x86-64 or arm64", "it is not ported to this machine");
	return check_command(target, err);
}
