/* A flame graph in SVG. It reads as it is, and web/flame.js adds zoom and search. */
#include <inttypes.h>
#include <math.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/embed.h"
#include "core/portable.h"
#include "elf/demangle.h"
#include "stats/sample.h"
#include "view/trace/trace_text.h"
#include "view/trace/trace_views.h"

EMBED_TEXT(flame_script, "web/flame.js");
EMBED_TEXT(flame_style, "web/flame.css");

/* Frames with a smaller share are left out. The limit rises until few enough remain for a browser.
 */
#define SMALLEST_SHARE 0.00002

enum {
	ROW_PIXELS = 17,
	HEAD_PIXELS = 58,
	FOOT_PIXELS = 26,
	USUAL_WIDTH_PIXELS = 1200,
	LETTER_PIXELS = 7,
	MOST_RISING_ROWS = 40,
	MAX_FRAMES = 20000
};

struct flames {
	FILE *out;
	const struct call_tree *tree;
	double whole;
	double smallest;
	size_t frame_count;
	size_t row_count;
};

static void measure(struct flames *flames, uint32_t node, size_t depth)
{
	flames->frame_count++;
	flames->row_count = MAX(flames->row_count, depth + 1);
	CHILDREN_FOR (child, flames->tree, node)
		if ((double)flames->tree->nodes.items[child].total >= flames->smallest)
			measure(flames, child, depth + 1);
}

/* Warm colours, except off the CPU. The same name gets the same one in every graph. */
static void print_colour(FILE *out, const char *name)
{
	uint64_t hash = 0;

	for (const char *at = name; *at; at++)
		hash = hash_mix(hash, (unsigned char)*at);
	if (strcmp(name, state_frame_name(STATE_BLOCKED)) == 0)
		fputs("hsl(215,80%,72%)", out);
	else if (strcmp(name, state_frame_name(STATE_WAITING)) == 0)
		fputs("hsl(275,60%,76%)", out);
	else
		fprintf(out, "hsl(%d,85%%,%d%%)", (int)(8 + (hash >> 32) % 42),
			(int)(62 + (hash >> 16) % 12));
}

/* From near white, for none. The square root lets a small difference show. */
static void print_difference_colour(FILE *out, double difference, double whole)
{
	fprintf(out, "hsl(%d,90%%,%d%%)", difference > 0 ? 4 : 215,
		(int)(94 - 34 * sqrt(fmin(fabs(difference) / whole, 1))));
}

/* A graph that is too deep for a screen hangs from its root, so that it opens there. */
static bool hangs(const struct flames *flames)
{
	return flames->row_count > MOST_RISING_ROWS;
}

static size_t top_of_row(const struct flames *flames, size_t depth)
{
	return HEAD_PIXELS + (hangs(flames) ? FOOT_PIXELS + depth * ROW_PIXELS
					    : (flames->row_count - 1 - depth) * ROW_PIXELS);
}

static void print_frame(const struct flames *flames, const struct call_node *node, double start,
			size_t depth)
{
	const char *name =
		node->name == NO_NAME ? "all" : name_text(flames->tree->names, node->name);
	double share = (double)node->total / flames->whole;
	size_t letters = (size_t)(share * USUAL_WIDTH_PIXELS / LETTER_PIXELS);
	/* A box has little room, so a method's trait shows only on hover. A label in brackets
	 * stays. */
	char *shown CLEANUP(free) = flames->tree->has_short_labels && !text_ends_with(name, "]")
					    ? plain_name(name)
					    : copy_string(name);
	char *start_of_name CLEANUP(free) =
		copy_bytes(shown, letters < 3 ? 0 : text_fitting_length(shown, letters - 1));
	char *label CLEANUP(free) = markup_escaped(start_of_name);
	char *escaped CLEANUP(free) = markup_escaped(name);
	const uint64_t *usual =
		flames->tree->usual ? &flames->tree->usual[node - flames->tree->nodes.items] : NULL;
	FILE *out = flames->out;

	fprintf(out, "<svg class=\"frame\" x=\"%.5f%%\" y=\"%zu\" width=\"%.5f%%\" height=\"%d\"",
		100 * start / flames->whole, top_of_row(flames, depth), 100 * share,
		ROW_PIXELS - 1);
	if (strcmp(shown, name) != 0) {
		char *whole_label CLEANUP(free) = markup_escaped(shown);

		fprintf(out, " data-label=\"%s\"", whole_label);
	}
	fprintf(out, "><title>%s\n", escaped);
	if (flames->tree->unit == COST_NS)
		fputs(duration_text((double)node->total).text, out);
	else
		fprintf(out, "%" PRIu64 " %s", node->total,
			flames->tree->unit == COST_TICKS ? "ticks" : "instructions");
	fprintf(out, ", %.2f%%", 100 * share);
	if (node->calls && depth > 0 && !flames->tree->is_sampled)
		fprintf(out, ", %" PRIu64 " %s", node->calls, node->calls == 1 ? "call" : "calls");
	if (usual)
		fprintf(out, ", usually %s", duration_text((double)*usual).text);
	fputs("</title><rect width=\"100%\" height=\"100%\" fill=\"", out);
	if (usual)
		print_difference_colour(out, (double)node->total - (double)*usual, flames->whole);
	else
		print_colour(out, name);
	fprintf(out, "\"/><text x=\"3\" y=\"12\">%s</text></svg>\n", label);
}

static void print_frames(const struct flames *flames, uint32_t node, double start, size_t depth)
{
	const struct call_node *nodes = flames->tree->nodes.items;

	print_frame(flames, &nodes[node], start, depth);
	CHILDREN_FOR (child, flames->tree, node) {
		if ((double)nodes[child].total >= flames->smallest)
			print_frames(flames, child, start, depth + 1);
		start += (double)nodes[child].total;
	}
}

void print_flame_graph(FILE *out, const struct call_tree *tree, const char *title, bool is_inline)
{
	struct flames flames = {
		.out = out, .tree = tree, .whole = (double)MAX(tree->nodes.items->total, 1)};
	char *escaped CLEANUP(free) = markup_escaped(title);

	flames.smallest = flames.whole * SMALLEST_SHARE / 2;
	do {
		flames.smallest *= 2;
		flames.frame_count = flames.row_count = 0;
		measure(&flames, 0, 0);
	} while (flames.frame_count > MAX_FRAMES);

	size_t height = HEAD_PIXELS + flames.row_count * ROW_PIXELS + FOOT_PIXELS;

	fprintf(out,
		"%s<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"flames\" width=\"100%%\" height=\"%zu\">\n",
		is_inline ? "" : "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n", height);
	if (!is_inline)
		fprintf(out, "<style><![CDATA[\n%s]]></style>\n", flame_style);
	fprintf(out,
		"<rect class=\"paper\" width=\"100%%\" height=\"100%%\"/>\n"
		"<text class=\"heading\" x=\"1%%\" y=\"20\">%s</text>\n"
		"<text class=\"details\" x=\"1%%\" y=\"%zu\">Click to zoom, \"all\" to zoom out. Press / to search.</text>\n"
		"<text class=\"matched\" x=\"215\" y=\"45\"></text>\n"
		"<foreignObject x=\"1%%\" y=\"29\" width=\"200\" height=\"26\"><input xmlns=\"http://www.w3.org/1999/xhtml\" "
		"type=\"search\" placeholder=\"Search (regular expression)\" aria-label=\"Search\"/></foreignObject>\n"
		"<svg x=\"1%%\" width=\"98%%\" class=\"frames\">\n",
		escaped, (hangs(&flames) ? HEAD_PIXELS + FOOT_PIXELS : height) - 8);
	print_frames(&flames, 0, 0, 0);
	fputs("</svg>\n", out);
	if (flames.frame_count < tree->nodes.count)
		print_flame_index(out, tree);
	if (!is_inline)
		fprintf(out, "<script><![CDATA[\n%s]]></script>\n", flame_script);
	fputs("</svg>\n", out);
}
