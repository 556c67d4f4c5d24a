#include "process/cgroup_mounts.h"

#include "base/files.h"
#include "base/text.h"
#include "process/proc.h"

/* A new string of a field of mountinfo, which writes blanks and backslashes in octal. */
static char *mount_field(const char *line, int index)
{
	const char *from = skip_fields(line, index);
	char *field = allocate(strlen(from) + 1, 1);

	for (char *to = field; *from && !strchr(" \n", *from); to++) {
		bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3;

		*to = (char)(is_escape
				     ? (from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0')
				     : *from);
		from += is_escape ? 4 : 1;
	}
	return field;
}

void cgroup_mounts_read(const char *mountinfo_path, cgroup_mount_list *mounts)
{
	FILE *file CLEANUP(fclose) = fopen(mountinfo_path, "re");
	char *line CLEANUP(free) = NULL;
	size_t size = 0;

	while (file && getline(&line, &size, file) > 0) {
		const char *version_1 = strstr(line, " - cgroup ");

		if (version_1 || strstr(line, " - cgroup2 "))
			*VEC_ADD(*mounts) =
				(struct cgroup_mount){version_1 ? mount_field(version_1, 3) : NULL,
						      mount_field(line, 3), mount_field(line, 4)};
	}
}

void cgroup_mount_list_free(cgroup_mount_list *mounts)
{
	VEC_FOR (mount, *mounts) {
		free(mount->options);
		free(mount->root);
		free(mount->directory);
	}
	VEC_FREE(*mounts);
}

static bool is_listed(const char *word, const char *list, size_t list_length)
{
	char *all CLEANUP(free) = format_string(",%.*s,", (int)list_length, list);
	char *one CLEANUP(free) = format_string(",%s,", word);

	return strstr(all, one);
}

bool cgroup_mount_has(const struct cgroup_mount *mount, const char *controller)
{
	return mount->options ? is_listed(controller, mount->options, strlen(mount->options))
			      : !*controller;
}

/* Each line is "number:controllers:path". */
char *cgroup_of_controller(const char *memberships, const char *controller)
{
	for (const char *at = memberships; (at = strchr(at, ':')); at = strchrnul(at, '\n')) {
		size_t length = strcspn(++at, ":\n");
		const char *path = at + length + 1;

		if (at[length] == ':' && is_listed(controller, at, length))
			return format_string("%.*s", (int)strcspn(path, "\n"), path);
	}
	return NULL;
}

int cgroup_mount_hierarchy(const struct cgroup_mount *mount, const char *memberships)
{
	string_list lines CLEANUP_IN_PLACE(string_list_free) = {0};

	if (!mount->options)
		return 0;
	string_list_split(&lines, memberships, '\n');
	VEC_FOR (line, lines) {
		char *controllers;
		int number = (int)strtol(*line, &controllers, 10);

		if (*controllers++ != ':')
			continue;
		controllers[strcspn(controllers, ",:")] = '\0';
		if (cgroup_mount_has(mount, controllers))
			return number;
	}
	return -1;
}

char *cgroup_mount_directory(const struct cgroup_mount *mount, const char *cgroup)
{
	const char *below = text_after(cgroup, strcmp(mount->root, "/") == 0 ? "" : mount->root);

	if (!below || (*below && *below != '/') || strstr(below, "/../") ||
	    text_ends_with(below, "/.."))
		return NULL;
	return format_string("%s%s", mount->directory, strcmp(below, "/") == 0 ? "" : below);
}
