#include "view/trace/source_listing.h"

#include <ctype.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "elf/code_origin.h"
#include "elf/name_forms.h"
#include "saved/spelling.h"
#include "view/excerpt.h"

enum { MAX_MB_OF_ALL_SOURCES = 512, FARTHEST_SIGNATURE_LINES = 40 };

void recorded_files_begin(struct recorded_files *files, const struct line_times *times,
			  const struct source_options *options)
{
	*files = (struct recorded_files){times, options, .objects.table = times->table};
}

void recorded_files_free(struct recorded_files *files)
{
	sampled_objects_free(&files->objects);
	name_table_free(&files->source_paths);
	VEC_FOR (source, files->sources) {
		source_file_free(*source);
		free(*source);
	}
	VEC_FREE(files->sources);
}

/* Root reads a path that another user's recording or program names with that user's rights. */
static struct invoking_user reader_of_sources(const struct trace *trace,
					      const struct sampled_object *object)
{
	struct invoking_user user = invoking_user(false);
	struct stat owner = {0};

	if (user.is_other || geteuid() != 0)
		return user;
	fstat(trace->stacks->file->fd, &owner);
	if (owner.st_uid == 0 && object->binary)
		owner = object->binary->status;
	else if (owner.st_uid == 0)
		lstat(object->path, &owner);
	return (struct invoking_user){owner.st_uid != 0, owner.st_uid, owner.st_gid};
}

static void read_source(struct recorded_files *files, struct source_file *source, const char *path,
			const struct sampled_object *object)
{
	const string_list *directories = &files->options->directories;
	struct invoking_user reader = reader_of_sources(files->times->trace, object);
	/* The directories may have another version of the user's own file, but hardly of a
	 * library's.
	 */
	bool is_foreign = source_is_foreign(path);

	if (files->source_bytes >> 20 >= MAX_MB_OF_ALL_SOURCES) {
		source->obstacle = "too many other sources have been read";
		return;
	}
	if (is_foreign || !source_file_find(source, path, directories))
		source_file_read(source, path, &reader);
	if (is_foreign && !source->path)
		source_file_find(source, path, directories);
	files->source_bytes += source->lines.capacity + source->starts.capacity * sizeof(uint32_t);
}

static const struct source_file *source_of(struct recorded_files *files, const char *path,
					   const struct sampled_object *object)
{
	uint32_t number = name_table_add(&files->source_paths, path);

	if (number == files->sources.count) {
		*VEC_ADD(files->sources) = NEW(struct source_file);
		read_source(files, files->sources.items[number], path, object);
	}
	return files->sources.items[number];
}

/* The latest time at which the program can have been compiled. */
static int64_t built_by_ns(const struct trace *trace, const struct sampled_object *object)
{
	const char *time = json_string_value(json_object_get(trace->facts, "time"));
	int64_t sampled_ns;

	if (!time || !parse_date_and_time(time, &sampled_ns))
		sampled_ns = NEVER;
	return object->binary ? MIN(modified_ns_of(&object->binary->status), sampled_ns)
			      : sampled_ns;
}

static void attach_source(struct source_listing *listing, struct recorded_files *files,
			  const struct sampled_object *object)
{
	const struct source_file *source = source_of(files, listing->path, object);

	if (!source->path) {
		listing->caution =
			format_string("it cannot be read: %s; %s", source->obstacle,
				      text_after(listing->path, "/rustc/")
					      ? "give --source-dir the folder of rustup's rust-src"
					      : "if it has moved, give --source-dir");
		return;
	}
	listing->is_source_newer = source->modified_ns > built_by_ns(files->times->trace, object);
	if (!source_file_line(source, listing->lines[listing->line_count - 1].number)) {
		listing->caution = copy_string(
			"it has changed, as it is too short; give --source-dir the version that was built");
		return;
	}
	listing->source = source;
	if (listing->is_source_newer)
		listing->caution = copy_string(
			"it was modified after the program was built, so the text may not be that of these lines");
}

static bool is_word_byte(char byte)
{
	return isalnum((unsigned char)byte) || byte == '_';
}

/* A recording does not know where a function begins. Its name, before a bracket, mostly tells. */
static uint32_t line_of_signature(const struct source_listing *listing, const char *function)
{
	char *plain CLEANUP(free) = plain_name(function);
	uint32_t first = listing->lines->number;

	plain[unqualified_length(plain)] = '\0';

	const char *word = strrchr(plain, ':') ? strrchr(plain, ':') + 1 : plain;

	for (uint32_t number = first;
	     *word && number > 0 && first - number <= FARTHEST_SIGNATURE_LINES; number--) {
		const char *line = source_file_line(listing->source, number);
		const char *found = strstr(line, word);
		const char *after = found ? found + strlen(word) : "";

		if ((*after == '(' || *after == '<') && (found == line || !is_word_byte(found[-1])))
			return number;
	}
	return 0;
}

static void drop_common_indentation(struct source_listing *listing)
{
	size_t common = SIZE_MAX;

	VEC_FOR (row, listing->rows)
		if (*row->text)
			common = MIN(common, strspn(row->text, " "));
	VEC_FOR (row, listing->rows)
		if (*row->text)
			memmove(row->text, row->text + common, strlen(row->text) - common + 1);
}

/* Returns how many of its lines with time are in no row. */
static size_t add_rows(struct source_listing *listing, const char *function, uint64_t least_ns)
{
	const struct source_file *source = listing->source ?: &(struct source_file){0};
	const struct timed_line *line = listing->lines;
	const struct timed_line *end = line + listing->line_count;
	uint32_t signature = listing->source ? line_of_signature(listing, function) : 0;
	struct row_range bounds = {signature ?: 1, source->starts.count + 1};
	size_t left_out_count = listing->line_count;
	excerpt shown CLEANUP_VEC = {0};

	for (const struct timed_line *heavy = line; heavy < end; heavy++) {
		if (heavy->time.total_ns < least_ns)
			continue;
		if (signature && shown.count == 0)
			excerpt_add(&shown, signature, bounds);
		excerpt_add(&shown, heavy->number, bounds);
	}
	VEC_FOR (range, shown) {
		for (uint64_t number = range->start; number < range->end; number++) {
			while (line + 1 < end && line->number < number)
				line++;
			*VEC_ADD(listing->rows) = (struct source_row){
				(uint32_t)number,
				source_line_printable(source_file_line(source, number) ?: ""),
				line->number == number ? &line->time : NULL,
				listing->source && range > shown.items && number == range->start};
			left_out_count -= line->number == number;
		}
	}
	drop_common_indentation(listing);
	return left_out_count;
}

/* The code with no line comes last. */
static int compare_listings(const void *left, const void *right)
{
	const struct source_listing *a = left;
	const struct source_listing *b = right;

	return COMPARE(!a->path, !b->path) ?: COMPARE(b->weight_ns, a->weight_ns);
}

void function_listing_make(struct function_listing *listing, struct recorded_files *files,
			   const struct timed_function *function)
{
	const struct frame_table *table = files->times->table;
	row_weights weights CLEANUP_VEC = {0};

	VEC_FOR (line, function->lines) {
		if (line == function->lines.items || line->file != line[-1].file)
			*VEC_ADD(listing->files) = (struct source_listing){
				line->file ? name_text(&table->texts, line->file) : NULL,
				.lines = line};
		VEC_LAST(listing->files)->line_count++;
		VEC_LAST(listing->files)->weight_ns += line->time.total_ns;
		*VEC_ADD(weights) = line->time.total_ns;
	}
	VEC_SORT(listing->files, compare_listings);

	const struct code_frame *frame = frame_of_place(table, *function->places.items);
	uint64_t least_ns = least_weight_to_show(&weights);

	VEC_FOR (file, listing->files) {
		if (file->path && !files->options->is_left_out)
			attach_source(file, files, sampled_object_of(&files->objects, frame));
		listing->left_out_count += add_rows(file, function->name, least_ns);
	}
}

void function_listing_free(struct function_listing *listing)
{
	VEC_FOR (file, listing->files) {
		VEC_FOR (row, file->rows)
			free(row->text);
		VEC_FREE(file->rows);
		free(file->caution);
	}
	VEC_FREE(listing->files);
}

const char *function_listing_source(const struct function_listing *listing, const char *path,
				    uint32_t number)
{
	VEC_FOR (file, listing->files)
		if (file->source && text_compare_optional(file->path, path) == 0)
			return source_file_line(file->source, number);
	return NULL;
}
