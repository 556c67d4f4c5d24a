#include "process/maps.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/text.h"
#include "process/proc.h"

static struct mapping parse_mapping(char *line)
{
	const char *permissions = skip_fields(line, 1);
	struct mapping mapping;
	char *dash;

	line[strcspn(line, "\n")] = '\0';
	mapping.start = strtoull(line, &dash, 16);
	mapping.end = strtoull(dash + (*dash == '-'), NULL, 16);
	mapping.is_writable = text_after(permissions, "rw") != NULL;
	mapping.is_code = strlen(permissions) > 2 && permissions[2] == 'x';
	mapping.file_offset = strtoull(skip_fields(line, 2), NULL, 16);
	mapping.inode = strtoull(skip_fields(line, 4), NULL, 10);
	mapping.path = copy_string(skip_fields(line, 5));
	return mapping;
}

void mapping_list_free(mapping_list *mappings)
{
	VEC_FOR (mapping, *mappings)
		free((char *)mapping->path);
	VEC_FREE(*mappings);
}

void proc_mappings(pid_t pid, mapping_list *mappings)
{
	FILE *maps CLEANUP(fclose) = fopen(proc_live_path(pid, "maps").text, "re");
	char *line CLEANUP(free) = NULL;

	mapping_list_free(mappings);
	for (size_t capacity = 0; maps && getline(&line, &capacity, maps) > 0;)
		*VEC_ADD(*mappings) = parse_mapping(line);
}

const struct mapping *mapping_at(const mapping_list *mappings, uint64_t address)
{
	size_t at = VEC_LOWER_BOUND(mapping, *mappings, mapping->end <= address);

	return at < mappings->count && mappings->items[at].start <= address ? &mappings->items[at]
									    : NULL;
}

bool mapping_is_for_jit(const struct mapping *mapping)
{
	/* The first is a perf event's word for what /proc leaves empty. */
	static const char *const names[] = {"//anon",  "[anon",		 "[heap]",
					    "[stack]", "/memfd:",	 "/dev/zero",
					    "/SYSV",   "/anon_hugepage", NULL};

	return !*mapping->path || text_after_any(mapping->path, names);
}

static struct mapped_file *find_file(mapped_file_list *files, const struct mapping *mapping)
{
	char *path CLEANUP(free) = without_deleted_mark(mapping->path);

	for (size_t i = files->count; i-- > 0;)
		if (files->items[i].inode == mapping->inode &&
		    strcmp(files->items[i].path, path) == 0)
			return &files->items[i];

	struct mapped_file *file = VEC_ADD(*files);

	file->inode = mapping->inode;
	file->path = TAKE(path);
	return file;
}

/* The file is opened through its first mapping of code, or else through any. */
static struct mapped_file *add_mapping(mapped_file_list *files, const struct mapping *mapping)
{
	struct mapped_file *file = find_file(files, mapping);

	if (file->code.count == 0) {
		file->start = mapping->start;
		file->end = mapping->end;
		file->file_offset = mapping->file_offset;
	}
	if (mapping->is_code)
		*VEC_ADD(file->code) =
			(struct file_range){mapping->file_offset, mapping->end - mapping->start};
	return file;
}

/* Anonymous, or in a file with no name, as huge pages and memfd_create give. */
static bool is_loose_code(const struct mapping *mapping)
{
	return mapping->is_code && (!*mapping->path || text_after(mapping->path, "[anon") ||
				    text_ends_with(mapping->path, " (deleted)"));
}

void proc_mapped_files(pid_t pid, mapped_file_list *files)
{
	mapping_list mappings CLEANUP_IN_PLACE(mapping_list_free) = {0};
	const struct mapping *before = &(struct mapping){.path = ""};

	proc_mappings(pid, &mappings);
	/* Data counts only beside loose code. */
	VEC_FOR (mapping, mappings) {
		bool is_other_file = mapping->inode != before->inode;

		if (*before->path == '/' && is_other_file && is_loose_code(mapping))
			add_mapping(files, before)->borders_loose_code = true;
		if (*mapping->path == '/' && is_other_file && is_loose_code(before))
			add_mapping(files, mapping)->borders_loose_code = true;
		else if (*mapping->path == '/' && mapping->is_code)
			add_mapping(files, mapping);
		before = mapping;
	}
}

bool file_ranges_hold(const file_range_list *ranges, uint64_t offset)
{
	VEC_FOR (range, *ranges)
		if (offset - range->offset < range->size_bytes)
			return true;
	return false;
}

bool proc_first_writable(pid_t pid, ino_t inode, uint64_t file_offset, uint64_t *distance)
{
	mapping_list mappings CLEANUP_IN_PLACE(mapping_list_free) = {0};
	uint64_t lowest = 0;

	proc_mappings(pid, &mappings);
	VEC_FOR (mapping, mappings) {
		if (mapping->inode != inode)
			continue;
		if (!lowest)
			lowest = mapping->start;
		if (mapping->is_writable &&
		    file_offset - mapping->file_offset < mapping->end - mapping->start) {
			*distance = mapping->start + file_offset - mapping->file_offset - lowest;
			return true;
		}
	}
	return false;
}

void mapped_file_list_free(mapped_file_list *files)
{
	VEC_FOR (file, *files) {
		free(file->path);
		VEC_FREE(file->code);
	}
	VEC_FREE(*files);
}

static int keep_if_inode(int opened_fd, ino_t inode)
{
	int fd CLEANUP(close) = opened_fd;
	struct stat status;

	if (fd < 0 || (fstat(fd, &status) == 0 && status.st_ino == inode))
		return TAKE_FD(fd);
	errno = ENOENT;
	return -1;
}

int proc_open_mapped(pid_t pid, const struct mapped_file *file)
{
	char *exact CLEANUP(free) = format_string("/proc/%d/map_files/%" PRIx64 "-%" PRIx64,
						  proc_live_thread(pid), file->start, file->end);
	int fd = open_regular(exact);

	if (fd < 0 && errno == ENOENT)
		errno = ESRCH;
	/* map_files needs CAP_SYS_ADMIN. Without it, go by name, inside the process's root. */
	if (fd >= 0 || (errno != EPERM && errno != EACCES))
		return fd;

	int root_fd CLEANUP(close) = proc_open_root(pid);
	char *root CLEANUP(free) = proc_read_link(pid, "root");

	fd = keep_if_inode(open_regular_in_root(root_fd, file->path), file->inode);
	/* For a process in a chroot, the path includes that directory. */
	if (fd < 0 && root && strcmp(root, "/") != 0 && text_after(file->path, root))
		fd = keep_if_inode(open_regular_in_root(root_fd, text_after(file->path, root)),
				   file->inode);
	if (fd >= 0)
		return fd;

	/* Its executable stays in reach when another file has taken the path. */
	int cause = errno;
	char *program CLEANUP(free) = proc_executable_path(pid);

	if (text_compare_optional(program, file->path) == 0)
		return keep_if_inode(open_regular(proc_live_path(pid, "exe").text), file->inode);
	errno = cause;
	return -1;
}

int proc_open_mapping(pid_t pid, const struct mapping *mapping)
{
	char *path CLEANUP(free) = without_deleted_mark(mapping->path);

	return proc_open_mapped(pid, &(struct mapped_file){mapping->start, mapping->end,
							   .inode = mapping->inode, .path = path});
}
