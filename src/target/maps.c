#include "target/maps.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/text.h"
#include "target/proc.h"

/* One line of /proc/PID/maps. */
struct mapping {
	uint64_t start;
	uint64_t end;
	uint64_t file_offset;
	ino_t inode;
	bool is_writable;
	bool is_code;
	const char *path;
};

struct maps_reader {
	FILE *file;
	char *line;
	size_t capacity;
};

static void maps_reader_free(struct maps_reader *reader)
{
	if (reader->file)
		fclose(reader->file);
	free(reader->line);
}

static bool next_mapping(struct maps_reader *reader, struct mapping *mapping)
{
	if (!reader->file || getline(&reader->line, &reader->capacity, reader->file) <= 0)
		return false;

	char *line = reader->line;
	const char *permissions = skip_fields(line, 1);
	char *dash;

	line[strcspn(line, "\n")] = '\0';
	mapping->start = strtoull(line, &dash, 16);
	mapping->end = strtoull(dash + (*dash == '-'), NULL, 16);
	mapping->is_writable = text_after(permissions, "rw") != NULL;
	mapping->is_code = strlen(permissions) > 2 && permissions[2] == 'x';
	mapping->file_offset = strtoull(skip_fields(line, 2), NULL, 16);
	mapping->inode = strtoull(skip_fields(line, 4), NULL, 10);
	mapping->path = skip_fields(line, 5);
	return true;
}

static void add_mapped_file(mapped_file_list *files, const struct mapping *mapping)
{
	char *path CLEANUP(free) = without_deleted_mark(mapping->path);

	VEC_FOR (file, *files)
		if (file->inode == mapping->inode && strcmp(file->path, path) == 0)
			return;

	struct mapped_file *file = VEC_ADD(*files);

	/* maps pads addresses with zeros, and map_files does not. */
	snprintf(file->range, sizeof(file->range), "%" PRIx64 "-%" PRIx64, mapping->start,
		 mapping->end);
	file->start = mapping->start;
	file->end = mapping->end;
	file->file_offset = mapping->file_offset;
	file->inode = mapping->inode;
	file->path = TAKE(path);
}

void proc_mapped_files(pid_t pid, mapped_file_list *files)
{
	struct maps_reader maps CLEANUP_IN_PLACE(maps_reader_free) = {
		.file = fopen(proc_path(pid, "maps").text, "re")};

	for (struct mapping mapping; next_mapping(&maps, &mapping);)
		if (mapping.is_code && *mapping.path == '/')
			add_mapped_file(files, &mapping);
}

bool proc_first_writable(pid_t pid, ino_t inode, uint64_t file_offset, uint64_t *distance)
{
	struct maps_reader maps CLEANUP_IN_PLACE(maps_reader_free) = {
		.file = fopen(proc_path(pid, "maps").text, "re")};
	uint64_t lowest = 0;

	for (struct mapping mapping; next_mapping(&maps, &mapping);) {
		if (mapping.inode != inode)
			continue;
		if (!lowest)
			lowest = mapping.start;
		if (mapping.is_writable &&
		    file_offset - mapping.file_offset < mapping.end - mapping.start) {
			*distance = mapping.start + file_offset - mapping.file_offset - lowest;
			return true;
		}
	}
	return false;
}

void mapped_file_list_free(mapped_file_list *files)
{
	VEC_FOR (file, *files)
		free(file->path);
	VEC_FREE(*files);
}

static int open_if_inode(int root_fd, const char *path, ino_t inode)
{
	int fd CLEANUP(close) = path ? open_regular_in_root(root_fd, path) : -1;
	struct stat status;

	return fd >= 0 && fstat(fd, &status) == 0 && status.st_ino == inode ? TAKE_FD(fd) : -1;
}

int proc_open_mapped(pid_t pid, const struct mapped_file *file)
{
	char *exact CLEANUP(free) = format_string("/proc/%d/map_files/%s", pid, file->range);
	int fd = open_regular(exact);

	/* map_files needs CAP_SYS_ADMIN. Without it, go by name, inside the process's root. */
	if (fd >= 0 || (errno != EPERM && errno != EACCES))
		return fd;

	int root_fd CLEANUP(close) = proc_open_root(pid);
	char *root CLEANUP(free) = proc_read_link(pid, "root");

	fd = open_if_inode(root_fd, file->path, file->inode);
	/* For a process in a chroot, the path includes that directory. */
	if (fd < 0 && root)
		fd = open_if_inode(root_fd, text_after(file->path, root), file->inode);
	return fd;
}
