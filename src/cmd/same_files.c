#include "cmd/same_files.h"

#include <dirent.h>
#include <string.h>
#include <unistd.h>

#include "base/output.h"
#include "base/text.h"
#include "process/proc.h"

DEFINE_CLEANUP(DIR, closedir)

static bool look_at_input(const char *path, struct stat *status)
{
	return (strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, status) : stat(path, status)) == 0;
}

static bool directory_holds(const char *path, const struct stat *file)
{
	DIR *directory CLEANUP(closedir) = opendir(path);
	struct stat status;

	for (const struct dirent *entry; directory && (entry = readdir(directory));)
		if (fstatat(dirfd(directory), entry->d_name, &status, 0) == 0 &&
		    is_same_inode(&status, file))
			return true;
	return false;
}

static int check_apart(const char *output, const char *input, bool looks_inside, struct error *err)
{
	struct stat written;
	struct stat read;

	if (names_standard_output(output) || !input || stat(output, &written) != 0 ||
	    !S_ISREG(written.st_mode) || written.st_size == 0 || !look_at_input(input, &read) ||
	    !(S_ISDIR(read.st_mode) && looks_inside ? directory_holds(input, &written)
						    : is_same_inode(&read, &written)))
		return 0;
	return fail_with(err, "give the output another name; nothing was changed",
			 "cannot write %s: that would destroy an input of this run, %s", output,
			 strcmp(input, "-") == 0 ? "its standard input" : input);
}

int check_not_input(const char *output, const char *input, struct error *err)
{
	return check_apart(output, input, true, err);
}

int check_not_inputs(const char *output, char *const *inputs, size_t count, struct error *err)
{
	for (size_t i = 0; i < count; i++)
		if (check_not_input(output, inputs[i], err) != 0)
			return -1;
	return 0;
}

int check_not_in_command(const char *output, char *const *argv, struct error *err)
{
	for (; argv && *argv; argv++) {
		const char *value = **argv == '-' ? strchr(*argv, '=') : NULL;

		if (check_apart(output, value ? value + 1 : *argv, false, err) != 0)
			return -1;
	}
	return check_apart(output, "-", false, err);
}

int check_not_target(const char *output, const struct target *target, struct error *err)
{
	if (target->launch)
		return check_apart(output, target->launch->path, false, err) == 0
			       ? check_not_in_command(output, target->launch->options.argv, err)
			       : -1;
	VEC_FOR (process, target->processes) {
		char *script CLEANUP(free) = proc_argument(process->pid, 1);
		char *path CLEANUP(free) =
			script ? format_string("%s/%s",
					       proc_live_path(process->pid,
							      *script == '/' ? "root" : "cwd")
						       .text,
					       script)
			       : NULL;

		if (check_apart(output, path, false, err) != 0)
			return -1;
	}
	return 0;
}

/* One that is yet to be made is known by its directory and its name. */
static bool is_same_output(const char *first, const char *second)
{
	char *first_directory CLEANUP(free) =
		format_string("%.*s.", (int)(path_basename(first) - first), first);
	char *second_directory CLEANUP(free) =
		format_string("%.*s.", (int)(path_basename(second) - second), second);
	struct stat a;
	struct stat b;

	if (stat(first, &a) == 0 && stat(second, &b) == 0)
		return S_ISREG(a.st_mode) && is_same_inode(&a, &b);
	return strcmp(path_basename(first), path_basename(second)) == 0 &&
	       stat(first_directory, &a) == 0 && stat(second_directory, &b) == 0 &&
	       is_same_inode(&a, &b);
}

int check_outputs_differ(const char *first, const char *second, struct error *err)
{
	if (!second || (names_standard_output(first) && names_standard_output(second)))
		return 0;
	first = names_standard_output(first) ? "/dev/stdout" : first;
	second = names_standard_output(second) ? "/dev/stdout" : second;
	if (!is_same_output(first, second))
		return 0;
	return fail_usage_with(err, "give each output a name of its own", "%s and %s are one file",
			       first, second);
}

void warn_of_repeated_inputs(char *const *inputs, size_t count, const char *effect,
			     struct messages *messages)
{
	struct int_map seen CLEANUP_IN_PLACE(int_map_free) = {0};
	struct stat status;

	for (size_t i = 0; i < count; i++) {
		if (!look_at_input(inputs[i], &status))
			continue;

		uint64_t *first =
			int_map_place(&seen, hash_mix(hash_mix(0, status.st_dev), status.st_ino));

		if (*first)
			warn_user(messages, "%s and %s are the same file, given twice, %s",
				  inputs[*first - 1], inputs[i], effect);
		else
			*first = i + 1;
	}
}
