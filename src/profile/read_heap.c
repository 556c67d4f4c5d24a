/* Reads the files of massif and dhat. Bytes go to the first caller that is not the allocator's own.
 */
#include <string.h>
#include <sys/param.h>

#include "base/json.h"
#include "profile/reader.h"

enum { MAX_MASSIF_DEPTH = 256, DHAT_EVENTS = 6 };

struct heap_frame {
	char *text;
	const char *function;
	const char *file;
	uint32_t line;
};

static void heap_frame_free(struct heap_frame *frame)
{
	free(frame->text);
}

/* "0x4005D7: name (file.c:12)", or "... (in /lib/libc.so.6)". Names and paths may hold parentheses.
 */
static struct heap_frame parse_frame(const char *text)
{
	const char *colon = text_after(text, "0x") ? strstr(text, ": ") : NULL;
	struct heap_frame frame = {.text = copy_string(colon ? colon + 2 : text), .file = "???"};
	char *at = frame.text + strlen(frame.text);
	char *end = at - 1;

	frame.function = frame.text;
	if (!colon || !text_ends_with(frame.text, ")"))
		return frame;
	for (int depth = 0; at > frame.text && (depth += (at[-1] == ')') - (at[-1] == '(')) > 0;)
		at--;
	if (at < frame.text + 2 || at[-2] != ' ')
		return frame;
	at[-2] = *end = '\0';

	char *line = strrchr(at, ':');

	frame.file = text_after(at, "in ") ? at + 3 : at;
	if (line && frame.file == at) {
		*line = '\0';
		frame.line = (uint32_t)strtoul(line + 1, NULL, 10);
	}
	return frame;
}

static bool belongs_to_allocator(const struct heap_frame *frame)
{
	static const char *const places[] = {"vgpreload_",    "vg_replace_malloc", "library/alloc/",
					     "library/core/", "library/std/",	   "/include/c++/",
					     "/hashbrown-"};
	static const char *const names[] = {
		"alloc::", "core::",	  "std::",	  "hashbrown::",  "__rust",
		"__rdl_",  "__gnu_cxx::", "operator new", "T as alloc::", "(heap allocation"};

	for (size_t i = 0; i < COUNT_OF(places); i++)
		if (strstr(frame->file, places[i]))
			return true;
	for (size_t i = 0; i < COUNT_OF(names); i++)
		if (text_after(frame->function + (*frame->function == '<'), names[i]))
			return true;
	return false;
}

static void add_site(struct profile *profile, const struct heap_frame *frame, const uint64_t *costs)
{
	char *place CLEANUP(free) = format_string("%s:%u", frame->file, frame->line);
	uint32_t file = profile_add_text(profile, frame->file);
	struct profiled_function site = {.name = profile_add_name(profile, frame->function),
					 .file = file,
					 .object = file,
					 .line = frame->line};

	costs_add(costs_of(&profile->self,
			   pair_key(profile_add_function(profile, site,
							 profile_add_text(profile, place)),
				    file)),
		  costs, profile->events.count);
}

struct massif_run {
	const char *command;
	uint64_t heap_bytes;
	/* The lines of the current snapshot's tree, and of the largest so far. */
	VEC(char *) tree, peak;
	uint64_t peak_bytes;
	bool is_whole;
};

/* Takes the node at `*at` and those below it. Returns its bytes, or -1 if the lines run out. */
static int64_t take_node(struct profile *profile, char ***at, char **end, size_t depth,
			 bool is_credited)
{
	char *text;

	if (*at == end || depth > MAX_MASSIF_DEPTH)
		return -1;

	uint64_t children = strtoull(strchr(*(*at)++, 'n') + 1, &text, 10);
	uint64_t bytes = strtoull(text + (*text == ':'), &text, 10) & INT64_MAX;
	struct heap_frame frame CLEANUP_IN_PLACE(heap_frame_free) =
		parse_frame(text + (*text == ' '));
	bool passes_on = !is_credited && (depth == 0 || belongs_to_allocator(&frame));
	uint64_t own_bytes = is_credited ? 0 : bytes;

	for (; children > 0; children--) {
		int64_t below = take_node(profile, at, end, depth + 1, !passes_on);

		if (below < 0)
			return -1;
		own_bytes -= passes_on ? MIN(own_bytes, (uint64_t)below) : 0;
	}
	if (own_bytes > 0)
		add_site(profile, &frame, &own_bytes);
	return (int64_t)bytes;
}

static void end_snapshot(struct massif_run *run)
{
	if (run->tree.count > 0 && (run->heap_bytes > run->peak_bytes || run->peak.count == 0)) {
		__auto_type spare = run->peak;

		run->peak = run->tree;
		run->tree = spare;
		run->peak_bytes = run->heap_bytes;
	}
	run->tree.count = 0;
}

static bool end_run(struct profile *profile, struct massif_run *run)
{
	end_snapshot(run);

	char **at = run->peak.items;
	bool is_whole =
		run->is_whole && (run->peak.count == 0 ||
				  take_node(profile, &at, at + run->peak.count, 0, false) >= 0);

	profile_add_process(profile, 0, run->command ? run->command : "", &run->peak_bytes);
	VEC_FREE(run->tree);
	VEC_FREE(run->peak);
	*run = (struct massif_run){0};
	return is_whole;
}

int read_massif(struct profile_reader *reader)
{
	struct massif_run run = {0};
	bool is_whole = true;
	const char *value;

	if (reader_set_events(reader, "PeakBytes") != 0)
		return -1;
	for (char *line; (line = lines_next(&reader->lines));) {
		size_t indent = strspn(line, " ");

		line = text_trim(line);
		if (indent > MAX_MASSIF_DEPTH && *line == 'n') {
			end_run(reader->profile, &run);
			return fail_with(
				reader->err, "profile again with a smaller --depth",
				"cannot read %s:%zu: its tree is over the limit of %d levels",
				reader->path, reader->lines.number, MAX_MASSIF_DEPTH);
		}
		if ((value = text_after(line, "cmd:"))) {
			is_whole &= !run.command || end_run(reader->profile, &run);
			run.command = value + strspn(value, " ");
		} else if (text_after(line, "snapshot=")) {
			end_snapshot(&run);
			run.is_whole = false;
		} else if ((value = text_after(line, "mem_heap_B="))) {
			run.heap_bytes = strtoull(value, NULL, 10);
		} else if (text_after(line, "heap_tree=")) {
			run.is_whole = strcmp(line, "heap_tree=empty") == 0;
		} else if (line[0] == 'n' && line[1] >= '0' && line[1] <= '9') {
			*VEC_ADD(run.tree) = line;
			run.is_whole = text_after(line, "n0:") &&
				       (!reader->lines.is_unended || text_ends_with(line, ")"));
		}
	}
	return end_run(reader->profile, &run) && is_whole ? 0 : reader_fail_cut_off(reader);
}

static void take_dhat_point(struct profile *profile, const json_t *point, const json_t *frames,
			    uint64_t *totals)
{
	static const char *const keys[DHAT_EVENTS] = {"tb", "tbk", "gb", "eb", "rb", "wb"};
	struct heap_frame site CLEANUP_IN_PLACE(heap_frame_free) = parse_frame("???");
	uint64_t costs[DHAT_EVENTS];
	const json_t *number;
	size_t index;

	for (size_t i = 0; i < DHAT_EVENTS; i++)
		costs[i] = (uint64_t)MAX(json_integer_value(json_object_get(point, keys[i])), 0);
	json_array_foreach (json_object_get(point, "fs"), index, number) {
		const char *text = json_string_value(
			json_array_get(frames, (size_t)json_integer_value(number)));

		heap_frame_free(&site);
		site = parse_frame(text ? text : "???");
		if (!belongs_to_allocator(&site))
			break;
	}
	add_site(profile, &site, costs);
	costs_add(totals, costs, profile->events.count);
}

static int take_dhat_mode(struct profile_reader *reader, const json_t *run)
{
	struct profile *profile = reader->profile;
	const char *name = json_string_value(json_object_get(run, "mode")) ?: "heap";
	enum dhat_mode mode = DHAT_AD_HOC;

	/* The dhat crate writes "rust-heap" and "rust-ad-hoc". */
	while (mode != DHAT_HEAP && !text_ends_with(name, dhat_mode_name(mode)))
		mode--;
	if (profile->events.count > 0 && mode != profile->dhat_mode)
		return fail_with(reader->err, "profile again, with one --mode for every process",
				 "cannot read %s: it mixes dhat's modes", reader->path);
	profile->dhat_mode = mode;
	return reader_set_events(
		reader, mode == DHAT_HEAP ? "Bytes Blocks PeakBytes EndBytes ReadBytes WrittenBytes"
					  : "Bytes Blocks");
}

int read_dhat(struct profile_reader *reader)
{
	if (!strchr(reader->lines.text, '{'))
		return reader_fail_cut_off(reader);
	for (const char *at = reader->lines.text; (at = strchr(at, '{'));) {
		json_error_t problem;
		json_t *run CLEANUP(json_decref) = json_loadb(at, (size_t)(reader->lines.end - at),
							      JSON_DISABLE_EOF_CHECK, &problem);
		const char *command = json_string_value(json_object_get(run, "cmd"));
		uint64_t totals[DHAT_EVENTS] = {0};
		const json_t *point;
		size_t index;

		if (!run && json_error_code(&problem) == json_error_premature_end_of_input)
			return reader_fail_cut_off(reader);
		if (!json_is_array(json_object_get(run, "pps")) || problem.position <= 0)
			return fail_with(reader->err, "profile again",
					 "cannot read %s:%d: it is damaged, or not dhat's JSON",
					 reader->path, MAX(problem.line, 1));
		if (take_dhat_mode(reader, run) != 0)
			return -1;
		json_array_foreach (json_object_get(run, "pps"), index, point)
			take_dhat_point(reader->profile, point, json_object_get(run, "ftbl"),
					totals);
		profile_add_process(reader->profile,
				    (uint32_t)json_integer_value(json_object_get(run, "pid")),
				    command ? command : "", totals);
		at += problem.position;
	}
	return 0;
}
