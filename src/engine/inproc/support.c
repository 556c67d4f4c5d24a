#include "engine/inproc/support.h"

#include <sys/xattr.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "code/system_calls.h"
#include "engine/inproc/agent_file.h"
#include "process/proc.h"

/* The dynamic linker ignores LD_PRELOAD for such a program, and ptrace would take them from it. */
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

int check_privileges(const char *name, const char *path, const struct invoking_user *user,
		     struct error *err)
{
	return gains_privileges(path, user)
		       ? fail_with(err, "time a copy without the setuid bit or file capabilities",
				   "%s is setuid, or gains privileges in another way", name)
		       : 0;
}

bool file_takes_agent(const struct elf_file *file)
{
	char *interpreter CLEANUP(free) = elf_interpreter(file);
	GElf_Shdr header;

	/* glibc's dynamic linker, which may be run by itself, defines versions of its symbols. */
	return interpreter ? text_after(path_basename(interpreter), "ld-linux") != NULL
			   : elf_next_section_named(file, NULL, ".gnu.version_d", &header) != NULL;
}

bool process_takes_agent(pid_t pid)
{
	struct elf_file *file CLEANUP(elf_file_free) = elf_file_open(
		open_regular(proc_live_path(pid, "exe").text), "", &(struct error){0});

	return !file || file_takes_agent(file);
}

static int check_command(const struct target *target, struct error *err)
{
	const struct launch *launch = target->launch;
	struct elf_file *file CLEANUP(elf_file_free) =
		target->main_binary && !target->interpreter
			? elf_file_open(open_regular(launch->path), "", err)
			: NULL;

	if (file && !target->is_wrapper && !file_takes_agent(file) &&
	    !(find_call_signs(file) & SIGN_OF_LIBC))
		return fail_with(err, "link the program with one of them",
				 "%s uses neither glibc nor musl", launch->path);
	return check_privileges(launch->path, launch->path, &launch->options.user, err);
}

int inproc_check_run(const struct target *target, const struct engine_options *options,
		     struct error *err)
{
	if (!agent_is_built())
		return fail_with(err, "run on x86-64 or arm64", "it is not ported to this machine");
	return target->launch ? check_command(target, err) : 0;
}
