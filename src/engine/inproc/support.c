#include "engine/inproc/support.h"

#include <sys/xattr.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "code/system_calls.h"
#include "engine/inproc/agent_file.h"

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

enum way_in way_into_file(const struct elf_file *file)
{
	char *interpreter CLEANUP(free) = file ? elf_interpreter(file) : NULL;
	GElf_Shdr header;

	if (!file || !elf_is_native(file))
		return NO_WAY_IN;
	if (interpreter)
		return text_after(path_basename(interpreter), "ld-linux") ? WAY_PRELOADED
									  : WAY_INJECTED;
	/* glibc's dynamic linker, which may be run by itself, defines versions of its symbols. */
	if (elf_next_section_named(file, NULL, ".gnu.version_d", &header))
		return WAY_PRELOADED;
	return find_call_signs(file) & SIGN_OF_LIBC ? WAY_INJECTED : NO_WAY_IN;
}

enum way_in way_into_program(const char *path)
{
	struct elf_file *file CLEANUP(elf_file_free) =
		elf_file_open(open_regular(path), path, &(struct error){0});

	return way_into_file(file);
}

int fail_without_libc(const char *path, struct error *err)
{
	return fail_with(err, "link the program with one of them", "%s uses neither glibc nor musl",
			 path);
}

static int check_command(const struct target *target, struct error *err)
{
	const struct launch *launch = target->launch;

	if (!target->is_wrapper && target->main_binary &&
	    way_into_program(launch->path) == NO_WAY_IN)
		return fail_without_libc(launch->path, err);
	return check_privileges(launch->path, launch->path, &launch->options.user, err);
}

int inproc_check_run(const struct target *target, const struct engine_options *options,
		     struct error *err)
{
	if (!agent_is_built())
		return fail_with(err, "run on x86-64 or arm64", "it is not ported to this machine");
	return target->launch ? check_command(target, err) : 0;
}
