/* A call tree as pprof's gzipped protocol buffer. A name is its own function and location. */
#include <string.h>
#include <zlib.h>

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
enum { SAMPLE_LOCATIONS = 1, SAMPLE_VALUES };
enum { OWN_ID = 1, MAPPING_FILE = 5, MAPPING_HAS_FUNCTIONS = 7 };
enum { LOCATION_MAPPING = 2, LOCATION_LINE = 4, LINE_FUNCTION = 1, FUNCTION_NAME = 2 };

enum { WIRE_NUMBER = 0, WIRE_BYTES = 2, GZIP_WINDOW_BITS = 31, BYTES_AT_ONCE = 64 * 1024 };

typedef VEC(unsigned char) message;

struct pprof {
	FILE *out;
	z_stream packer;
	message profile;
	uint64_t string_count;
};

static void put_varint(message *to, uint64_t number)
{
	for (; number >= 0x80; number >>= 7)
		*VEC_PUSH(*to) = (unsigned char)(number | 0x80);
	*VEC_PUSH(*to) = (unsigned char)number;
}

static void put_number(message *to, unsigned field, uint64_t number)
{
	put_varint(to, field << 3 | WIRE_NUMBER);
	put_varint(to, number);
}

static void put_bytes(message *to, unsigned field, const void *bytes, size_t size)
{
	put_varint(to, field << 3 | WIRE_BYTES);
	put_varint(to, size);
	if (size > 0)
		memcpy(VEC_RESERVE(*to, size), bytes, size);
	to->count += size;
}

/* Empties `part`. */
static void put_message(message *to, unsigned field, message *part)
{
	put_bytes(to, field, part->items, part->count);
	VEC_FREE(*part);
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

static uint64_t add_string(struct pprof *pprof, const char *text)
{
	put_bytes(&pprof->profile, PROFILE_STRING, text, strlen(text));
	return pprof->string_count++;
}

static void add_value_type(struct pprof *pprof, unsigned field, const char *type, const char *unit)
{
	message part = {0};

	put_number(&part, VALUE_TYPE, add_string(pprof, type));
	put_number(&part, VALUE_UNIT, add_string(pprof, unit));
	put_message(&pprof->profile, field, &part);
}

/* It says that the names are there, so that pprof looks for no binary. */
static void add_mapping(struct pprof *pprof, const char *title)
{
	message part = {0};

	put_number(&part, OWN_ID, 1);
	put_number(&part, MAPPING_FILE, add_string(pprof, title));
	put_number(&part, MAPPING_HAS_FUNCTIONS, true);
	put_message(&pprof->profile, PROFILE_MAPPING, &part);
}

static void add_function(struct pprof *pprof, uint64_t id, const char *name)
{
	char *printable CLEANUP(free) = text_printable(name);
	message part = {0};
	message line = {0};

	put_number(&part, OWN_ID, id);
	put_number(&part, FUNCTION_NAME, add_string(pprof, printable));
	put_message(&pprof->profile, PROFILE_FUNCTION, &part);
	put_number(&line, LINE_FUNCTION, id);
	put_number(&part, OWN_ID, id);
	put_number(&part, LOCATION_MAPPING, 1);
	put_message(&part, LOCATION_LINE, &line);
	put_message(&pprof->profile, PROFILE_LOCATION, &part);
}

static void add_sample(struct pprof *pprof, const struct call_tree *tree,
		       const struct call_node *node, uint64_t count)
{
	message sample = {0};
	message numbers = {0};

	for (const struct call_node *at = node; at->name != NO_NAME;
	     at = &tree->nodes.items[at->parent])
		put_varint(&numbers, at->name + 1);
	put_message(&sample, SAMPLE_LOCATIONS, &numbers);
	put_varint(&numbers, count);
	put_varint(&numbers, node->self);
	put_message(&sample, SAMPLE_VALUES, &numbers);
	put_message(&pprof->profile, PROFILE_SAMPLE, &sample);
}

static void add_header(struct pprof *pprof, const struct call_tree *tree,
		       const struct pprof_facts *facts)
{
	const char *const types[] = {[COST_NS] = facts->is_wall ? "wall" : "cpu",
				     [COST_TICKS] = "ticks",
				     [COST_INSTRUCTIONS] = "instructions"};
	const char *unit = tree->unit == COST_NS ? "nanoseconds" : "count";

	add_string(pprof, "");
	add_value_type(pprof, PROFILE_SAMPLE_TYPE, tree->is_sampled ? "samples" : "calls", "count");
	add_value_type(pprof, PROFILE_SAMPLE_TYPE, types[tree->unit], unit);
	add_value_type(pprof, PROFILE_PERIOD_TYPE, types[tree->unit], unit);
	put_number(&pprof->profile, PROFILE_PERIOD, facts->period_ns ?: 1);
	put_number(&pprof->profile, PROFILE_DURATION, facts->duration_ns);
	add_mapping(pprof, facts->title);
}

void print_pprof(FILE *out, const struct call_tree *tree, const struct pprof_facts *facts)
{
	struct pprof pprof = {.out = out};
	bool *is_added CLEANUP(free) = allocate(tree->names->texts.count + 1, sizeof(bool));
	uint64_t period_ns = facts->period_ns;

	checked(deflateInit2(&pprof.packer, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS,
			     MAX_MEM_LEVEL, Z_DEFAULT_STRATEGY) == Z_OK
			? &pprof
			: NULL);
	add_header(&pprof, tree, facts);
	for (size_t i = 1; i < tree->nodes.count && !ferror(out); i++) {
		const struct call_node *node = &tree->nodes.items[i];
		uint64_t count = period_ns ? (node->self + period_ns / 2) / period_ns : node->calls;

		if (!TAKE_LEAVING(is_added[node->name], true))
			add_function(&pprof, node->name + 1, name_text(tree->names, node->name));
		if (count || node->self)
			add_sample(&pprof, tree, node, count);
		pack(&pprof, Z_NO_FLUSH);
	}
	pack(&pprof, Z_FINISH);
	deflateEnd(&pprof.packer);
	VEC_FREE(pprof.profile);
}
