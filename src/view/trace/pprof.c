/* pprof's gzipped protocol buffer. A location is a line of a function, or without lines a function.
 */
#include <string.h>
#include <sys/param.h>
#include <zlib.h>

#include "base/clock.h"
#include "trace/stored_stacks.h"
#include "view/trace/trace_views.h"

/* The fields of profile.proto. */
enum {
	PROFILE_SAMPLE_TYPE = 1,
	PROFILE_SAMPLE,
	PROFILE_MAPPING,
	PROFILE_LOCATION,
	PROFILE_FUNCTION,
	PROFILE_STRING,
	PROFILE_DURATION = 10,
	PROFILE_PERIOD_TYPE,
	PROFILE_PERIOD
};
enum { VALUE_TYPE = 1, VALUE_UNIT };
enum { SAMPLE_LOCATIONS = 1, SAMPLE_VALUES, SAMPLE_LABEL };
enum { LABEL_KEY = 1, LABEL_STR, LABEL_NUM };
enum {
	OWN_ID = 1,
	MAPPING_FILE = 5,
	MAPPING_HAS_FUNCTIONS = 7,
	MAPPING_HAS_FILES,
	MAPPING_HAS_LINES
};
enum { LOCATION_MAPPING = 2, LOCATION_LINE = 4, LINE_FUNCTION = 1, LINE_NUMBER };
enum { FUNCTION_NAME = 2, FUNCTION_FILE = 4 };

enum { WIRE_NUMBER = 0, WIRE_BYTES = 2, GZIP_WINDOW_BITS = 31, BYTES_AT_ONCE = 64 * 1024 };

/* The first strings of the profile. */
enum { STRING_EMPTY, STRING_THREAD, STRING_TID, STRING_PID, FIRST_FREE_STRING };

typedef chunk_bytes message;
typedef VEC(uint32_t) number_list;

struct pprof {
	FILE *out;
	const struct name_table *names;
	/* NULL for valgrind's counts. */
	const struct trace *trace;
	/* 0 unless the trace is of samples. */
	uint64_t period_ns;
	z_stream packer;
	message profile;
	message part;
	message inner_part;
	uint32_t string_count;
	/* Each gives a number in the profile, or 0 if it has none yet. */
	number_list strings_of_names;
	number_list strings_of_files;
	struct int_map functions;
	struct int_map locations;
	/* By place, or without lines by name. */
	number_list known_locations;

	/* The current thread's labels, and with lines its tree, whose names are locations. */
	uint32_t thread;
	message labels;
	struct call_tree tree;
	uint32_t open_nodes[MAX_TREE_DEPTH + 1];
	/* A sample's locations, which are put in from the end, as the innermost comes first. */
	unsigned char path[(MAX_TREE_DEPTH + 2) * MAX_VARINT_BYTES];
};

static size_t varint_size(uint64_t number)
{
	return (size_t)(63 - __builtin_clzll(number | 1)) / 7 + 1;
}

/* The room is not checked: see `end_of`. Every field's number fits one byte. */
static unsigned char *put_head(unsigned char *at, unsigned field, unsigned wire, uint64_t number)
{
	*at = (unsigned char)(field << 3 | wire);
	return put_varint(at + 1, number);
}

/* With room for `size` bytes, and a few numbers. */
static inline unsigned char *end_of(message *to, size_t size)
{
	size += 6 * MAX_VARINT_BYTES;
	return to->count + size <= to->capacity ? to->items + to->count : VEC_RESERVE(*to, size);
}

static void put_number(message *to, unsigned field, uint64_t number)
{
	unsigned char *end = put_head(end_of(to, 0), field, WIRE_NUMBER, number);

	to->count = (size_t)(end - to->items);
}

static void put_bytes(message *to, unsigned field, const void *bytes, size_t size)
{
	unsigned char *end =
		mempcpy(put_head(end_of(to, size), field, WIRE_BYTES, size), bytes, size);

	to->count = (size_t)(end - to->items);
}

/* Empties `part`. */
static void put_message(message *to, unsigned field, message *part)
{
	put_bytes(to, field, part->items, part->count);
	part->count = 0;
}

static void pack(struct pprof *pprof, int flush)
{
	unsigned char packed[BYTES_AT_ONCE];
	z_stream *packer = &pprof->packer;

	if (flush != Z_FINISH && pprof->profile.count < BYTES_AT_ONCE)
		return;
	packer->next_in = pprof->profile.items;
	packer->avail_in = (unsigned)TAKE_LEAVING(pprof->profile.count, 0);
	do {
		packer->next_out = packed;
		packer->avail_out = sizeof(packed);
		deflate(packer, flush);
		fwrite(packed, 1, sizeof(packed) - packer->avail_out, pprof->out);
	} while (packer->avail_out == 0);
}

static uint32_t add_string(struct pprof *pprof, const char *text)
{
	char *printable CLEANUP(free) = text_printable(text);

	put_bytes(&pprof->profile, PROFILE_STRING, printable, strlen(printable));
	return pprof->string_count++;
}

static uint32_t string_of(struct pprof *pprof, number_list *strings, const struct name_table *texts,
			  uint32_t number)
{
	uint32_t *string = VEC_REACH(*strings, number);

	return *string ?: (*string = add_string(pprof, name_text(texts, number)));
}

static uint64_t function_of(struct pprof *pprof, struct source_place place)
{
	uint64_t *id = int_map_place(&pprof->functions, (uint64_t)place.name << 32 | place.file);

	if (*id)
		return *id;
	put_number(&pprof->part, OWN_ID, *id = pprof->functions.count);
	put_number(&pprof->part, FUNCTION_NAME,
		   string_of(pprof, &pprof->strings_of_names, pprof->names, place.name));
	if (place.file)
		put_number(&pprof->part, FUNCTION_FILE,
			   string_of(pprof, &pprof->strings_of_files,
				     &pprof->trace->stacks->table.texts, place.file));
	put_message(&pprof->profile, PROFILE_FUNCTION, &pprof->part);
	return *id;
}

static uint32_t location_of(struct pprof *pprof, struct source_place place)
{
	uint64_t function = function_of(pprof, place);
	uint64_t *id = int_map_place(&pprof->locations, function << 32 | place.line);

	if (*id)
		return (uint32_t)*id;
	put_number(&pprof->inner_part, LINE_FUNCTION, function);
	put_number(&pprof->inner_part, LINE_NUMBER, place.line);
	put_number(&pprof->part, OWN_ID, *id = pprof->locations.count);
	put_number(&pprof->part, LOCATION_MAPPING, 1);
	put_message(&pprof->part, LOCATION_LINE, &pprof->inner_part);
	put_message(&pprof->profile, PROFILE_LOCATION, &pprof->part);
	return (uint32_t)*id;
}

static uint32_t location_of_name(struct pprof *pprof, uint32_t name)
{
	uint32_t *known = VEC_REACH(pprof->known_locations, name);

	return *known ?: (*known = location_of(pprof, (struct source_place){.name = name}));
}

static void add_sample(struct pprof *pprof, const unsigned char *path, uint64_t count,
		       uint64_t cost)
{
	message *to = &pprof->profile;
	size_t path_size = (size_t)(pprof->path + sizeof(pprof->path) - path);
	size_t values_size = varint_size(count) + varint_size(cost);
	size_t size =
		1 + varint_size(path_size) + path_size + 2 + values_size + pprof->labels.count;
	unsigned char *at = put_head(end_of(to, size), PROFILE_SAMPLE, WIRE_BYTES, size);

	at = mempcpy(put_head(at, SAMPLE_LOCATIONS, WIRE_BYTES, path_size), path, path_size);
	if (pprof->labels.count > 0)
		at = mempcpy(at, pprof->labels.items, pprof->labels.count);
	at = put_varint(put_varint(put_head(at, SAMPLE_VALUES, WIRE_BYTES, values_size), count),
			cost);
	to->count = (size_t)(at - to->items);
	pack(pprof, Z_NO_FLUSH);
}

static void add_samples_below(struct pprof *pprof, const struct call_tree *tree, uint32_t parent,
			      unsigned char *callers)
{
	uint64_t period_ns = pprof->period_ns;

	CHILDREN_FOR (child, tree, parent) {
		const struct call_node *node = &tree->nodes.items[child];
		uint32_t location =
			tree == &pprof->tree ? node->name : location_of_name(pprof, node->name);
		uint64_t count = period_ns ? (node->self + period_ns / 2) / period_ns : node->calls;
		unsigned char *path = callers - varint_size(location);

		put_varint(path, location);
		if (count || node->self)
			add_sample(pprof, path, count, node->self);
		if (node->first_child)
			add_samples_below(pprof, tree, child, path);
	}
}

static void add_label(struct pprof *pprof, uint32_t key, unsigned field, uint64_t value)
{
	put_number(&pprof->part, LABEL_KEY, key);
	put_number(&pprof->part, field, value);
	put_message(&pprof->labels, SAMPLE_LABEL, &pprof->part);
}

static void add_thread(void *context, uint32_t number, const struct call_tree *tree)
{
	struct pprof *pprof = context;
	const struct trace_thread *thread = &pprof->trace->threads.items[number];

	pprof->labels.count = 0;
	if (thread->name)
		add_label(pprof, STRING_THREAD, LABEL_STR, add_string(pprof, thread->name));
	add_label(pprof, STRING_TID, LABEL_NUM, thread->tid);
	add_label(pprof, STRING_PID, LABEL_NUM, thread->pid);
	add_samples_below(pprof, tree, 0, pprof->path + sizeof(pprof->path));
}

static void end_thread_of_stacks(struct pprof *pprof)
{
	if (pprof->tree.nodes.count > 0)
		add_thread(pprof, pprof->thread, &pprof->tree);
	call_tree_free(&pprof->tree);
}

static void add_stack(void *context, const struct timed_stack *stack)
{
	struct pprof *pprof = context;
	const struct frame_table *table = &pprof->trace->stacks->table;
	uint32_t *nodes = pprof->open_nodes;

	if (stack->thread != pprof->thread) {
		end_thread_of_stacks(pprof);
		call_tree_begin(&pprof->tree, NULL, COST_NS);
		pprof->thread = stack->thread;
	}
	if (!pprof->known_locations.items)
		pprof->known_locations.items = allocate(table->places.count + 1, sizeof(uint32_t));
	for (size_t i = stack->unchanged; i < stack->count; i++) {
		uint32_t *known = &pprof->known_locations.items[stack->places[i]];

		if (!*known)
			*known = location_of(pprof, table->places.items[stack->places[i]]);
		nodes[i + 1] = call_tree_child(&pprof->tree, nodes[i], *known) ?: nodes[i];
	}
	pprof->tree.nodes.items[nodes[stack->count]].self += stack->ns;
}

static void add_value_type(struct pprof *pprof, unsigned field, const char *type, const char *unit)
{
	put_number(&pprof->part, VALUE_TYPE, add_string(pprof, type));
	put_number(&pprof->part, VALUE_UNIT, add_string(pprof, unit));
	put_message(&pprof->profile, field, &pprof->part);
}

static void begin(struct pprof *pprof, const char *cost, const char *unit)
{
	static const char *const strings[FIRST_FREE_STRING] = {"", "thread", "tid", "pid"};

	checked(deflateInit2(&pprof->packer, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS,
			     MAX_MEM_LEVEL, Z_DEFAULT_STRATEGY) == Z_OK
			? pprof
			: NULL);
	for (size_t i = 0; i < COUNT_OF(strings); i++)
		add_string(pprof, strings[i]);
	add_value_type(pprof, PROFILE_SAMPLE_TYPE, pprof->period_ns ? "samples" : "calls", "count");
	add_value_type(pprof, PROFILE_SAMPLE_TYPE, cost, unit);
	add_value_type(pprof, PROFILE_PERIOD_TYPE, cost, unit);
	put_number(&pprof->profile, PROFILE_PERIOD, pprof->period_ns ?: 1);
}

/* The mapping says that names and lines are there, so that pprof looks for no binary. */
static void finish(struct pprof *pprof, const char *title)
{
	put_number(&pprof->part, OWN_ID, 1);
	put_number(&pprof->part, MAPPING_FILE, add_string(pprof, title));
	put_number(&pprof->part, MAPPING_HAS_FUNCTIONS, true);
	put_number(&pprof->part, MAPPING_HAS_FILES, pprof->strings_of_files.count > 0);
	put_number(&pprof->part, MAPPING_HAS_LINES, pprof->strings_of_files.count > 0);
	put_message(&pprof->profile, PROFILE_MAPPING, &pprof->part);
	pack(pprof, Z_FINISH);
	deflateEnd(&pprof->packer);
	VEC_FREE(pprof->profile);
	VEC_FREE(pprof->part);
	VEC_FREE(pprof->inner_part);
	VEC_FREE(pprof->labels);
	VEC_FREE(pprof->strings_of_names);
	VEC_FREE(pprof->strings_of_files);
	VEC_FREE(pprof->known_locations);
	int_map_free(&pprof->functions);
	int_map_free(&pprof->locations);
}

void print_pprof_of_tree(FILE *out, const struct call_tree *tree, const char *title)
{
	struct pprof pprof = {.out = out, .names = tree->names};

	begin(&pprof, "instructions", "count");
	add_samples_below(&pprof, tree, 0, pprof.path + sizeof(pprof.path));
	finish(&pprof, title);
}

static uint64_t number_of_fact(const struct trace *trace, const char *key)
{
	return (uint64_t)json_integer_value(json_object_get(trace->facts, key));
}

int print_pprof_of_trace(FILE *out, struct trace *trace, struct error *err)
{
	uint64_t hz = MIN(MAX(number_of_fact(trace, "hz"), 1), NS_PER_SECOND);
	struct pprof pprof = {out, &trace->names, trace, trace->is_sampled ? NS_PER_SECOND / hz : 0,
			      .thread = UINT32_MAX};

	if (trace->counts_ticks)
		begin(&pprof, "ticks", "count");
	else
		begin(&pprof, trace_is_wall(trace) ? "wall" : "cpu", "nanoseconds");
	put_number(&pprof.profile, PROFILE_DURATION, number_of_fact(trace, "sampled_for_ns"));

	int result = trace->stacks ? trace_each_stack(trace, add_stack, &pprof, err)
				   : call_tree_of_each_thread(trace, add_thread, &pprof, err);
	char *heading CLEANUP(free) = trace_heading(trace);

	end_thread_of_stacks(&pprof);
	finish(&pprof, heading);
	return result;
}
