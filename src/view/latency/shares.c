#include "view/latency/shares.h"

#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"
#include "view/objects.h"

/* A group, or a line of one, matters if it is at least this part of the whole. */
enum { PART_OF_A_CALL = 20, PART_OF_A_RISE = 100, PART_OF_A_GROUP = 10 };
enum { GROUPS_SHOWN = 3, LINES_SHOWN = 3 };

/* The lines of one function that have risen. Text ranks these, or a loop would fill all its rows.
 */
struct share_group {
	uint64_t id;
	int64_t rise_ns;
	/* Those that matter, the largest first. At least one. */
	const struct stack_share *lines[LINES_SHOWN];
	size_t line_count;
	/* NULL in a single call. */
	const struct slow_contrast *contrast;
};

typedef VEC(struct share_group) share_groups;

static void pick_lines(struct share_group *group, const stack_shares *shares)
{
	VEC_FOR (share, *shares)
		if (share->group == group->id && !share->is_of_other_lines &&
		    group->line_count < LINES_SHOWN &&
		    (group->line_count == 0 ||
		     share_rise_ns(share) >= group->rise_ns / PART_OF_A_GROUP))
			group->lines[group->line_count++] = share;
}

static void add_groups(share_groups *groups, const stack_shares *shares,
		       const struct slow_contrast *contrast)
{
	share_groups found CLEANUP_VEC = {0};

	VEC_FOR (share, *shares) {
		if (!VEC_FIND(found, id, share->group))
			*VEC_INSERT(found, VEC_INDEX(found, id, share->group)) =
				(struct share_group){share->group, .contrast = contrast};
		found.items[VEC_INDEX(found, id, share->group)].rise_ns +=
			MAX(share_rise_ns(share), 0);
	}
	VEC_FOR (group, found) {
		pick_lines(group, shares);
		*VEC_ADD(*groups) = *group;
	}
}

/* Over all the span's slow calls. */
static double whole_rise_ns(const struct share_group *group)
{
	return (double)group->rise_ns * (group->contrast ? (double)group->contrast->calls[1] : 1);
}

static int compare_largest_first(const void *left, const void *right)
{
	return COMPARE(whole_rise_ns(right), whole_rise_ns(left));
}

static void print_callee(FILE *out, const struct stack_share *share)
{
	char *callee CLEANUP(free) = share->callee ? text_printable(share->callee) : NULL;

	fprintf(out, "%s%s\n", callee ? " in " : "", callee ?: "");
}

static void print_frame(FILE *out, const struct stack_share *share, size_t index)
{
	char *printable CLEANUP(free) = text_printable(share->own_frames.items[index]);

	fprintf(out, "            %s %s", index ? "by" : "at", printable);
}

static void print_lines(FILE *out, const struct share_group *group, const char *sign)
{
	int64_t rest_ns = group->rise_ns;

	for (size_t i = 0; i < group->line_count; i++) {
		const struct stack_share *line = group->lines[i];

		print_frame(out, line, 0);
		fprintf(out, ": %s%s", sign, duration_text((double)share_rise_ns(line)).text);
		print_callee(out, line);
		rest_ns -= share_rise_ns(line);
	}
	if (rest_ns > 0)
		fprintf(out, "            at its other lines: %s%s\n", sign,
			duration_text((double)rest_ns).text);
}

/* It goes on from a column of ten. A line that has nearly all the time stands for itself alone. */
static void print_group(FILE *out, const struct share_group *group, const char *sign)
{
	const struct stack_share *first = *group->lines;
	bool is_one_line = first->own_frames.count == 0 || group->rise_ns - share_rise_ns(first) <=
								   group->rise_ns / PART_OF_A_GROUP;

	fprintf(out, "%s%s %s", sign,
		duration_text((double)(is_one_line ? share_rise_ns(first) : group->rise_ns)).text,
		first->state == STATE_WAITING ? "waiting for a CPU" : state_name(first->state));
	if (is_one_line) {
		print_callee(out, first);
	} else {
		fputc('\n', out);
		print_lines(out, group, sign);
	}
	for (size_t i = !is_one_line; i < first->own_frames.count; i++) {
		print_frame(out, first, i);
		fputc('\n', out);
	}
}

void print_where(FILE *out, const struct call_report *call)
{
	uint64_t least_ns = (call->polls.longest_ns ?: call->duration_ns) / PART_OF_A_CALL;
	share_groups groups CLEANUP_VEC = {0};

	add_groups(&groups, &call->where, NULL);
	VEC_SORT(groups, compare_largest_first);
	for (size_t i = 0; i < MIN(groups.count, GROUPS_SHOWN); i++) {
		if (i > 0 && (uint64_t)groups.items[i].rise_ns < least_ns)
			return;
		fputs(i ? "          " : "  where:  ", out);
		print_group(out, &groups.items[i], "");
	}
}

static bool is_same_place(const struct stack_share *a, const struct stack_share *b)
{
	bool is_same = a->state == b->state && a->own_frames.count == b->own_frames.count;

	for (size_t i = 0; is_same && i < a->own_frames.count; i++)
		is_same = strcmp(a->own_frames.items[i], b->own_frames.items[i]) == 0;
	return is_same || a->group == b->group;
}

static void print_heading(FILE *out, const struct slow_contrast *contrast)
{
	char *span CLEANUP(free) = text_printable(contrast->span);

	fprintf(out, "slow against usual: a slow call of %s takes %s on average, and ", span,
		duration_text((double)contrast->mean_ns[1]).text);
	if (contrast->calls[0])
		fprintf(out, "a usual one %s\n", duration_text((double)contrast->mean_ns[0]).text);
	else
		fputs("no usual one was seen\n", out);
}

void print_contrasts(FILE *out, const struct call_reports *calls)
{
	share_groups all CLEANUP_VEC = {0};
	size_t shown = 0;

	VEC_FOR (contrast, calls->contrasts)
		add_groups(&all, &contrast->shares, contrast);
	VEC_SORT(all, compare_largest_first);
	for (size_t i = 0; i < all.count && shown < GROUPS_SHOWN; i++) {
		struct share_group next = all.items[i];
		bool is_wanted =
			(uint64_t)next.rise_ns > next.contrast->mean_ns[1] / PART_OF_A_RISE;

		/* A span has the places of those inside it too. */
		for (size_t j = 0; j < shown; j++)
			is_wanted &= !is_same_place(*all.items[j].lines, *next.lines);
		if (!is_wanted)
			continue;
		if (shown == 0 || all.items[shown - 1].contrast != next.contrast)
			print_heading(out, next.contrast);
		all.items[shown++] = next;
		fprintf(out, "  %zu.      ", shown);
		print_group(out, &next, "+");
	}
}

static json_t *texts_array_new(const string_list *texts)
{
	json_t *array = checked(json_array());

	VEC_FOR (text, *texts)
		json_array_append_new(array, json_from_bytes(*text));
	return array;
}

json_t *where_array_new(const stack_shares *shares)
{
	json_t *array = checked(json_array());

	VEC_FOR (share, *shares)
		json_array_append_new(
			array,
			json_pack("{ss so so so so}", "state", state_name(share->state), "ns",
				  json_count(share->ns), "stack", texts_array_new(&share->stack),
				  "own_frames", texts_array_new(&share->own_frames), "callee",
				  share->callee ? json_from_bytes(share->callee) : json_null()));
	return array;
}

json_t *contrast_object_new(const struct slow_contrast *contrast)
{
	json_t *where = where_array_new(&contrast->shares);

	for (size_t i = 0; i < contrast->shares.count; i++)
		json_object_set_new(json_array_get(where, i), "usual_ns",
				    json_count(contrast->shares.items[i].usual_ns));
	return checked(
		json_pack("{ss ss so so so so so}", "type", "slow_against_usual", "span",
			  contrast->span, "slow_calls", json_count(contrast->calls[1]),
			  "usual_calls", json_count(contrast->calls[0]), "mean_ns",
			  json_count(contrast->mean_ns[1]), "usual_mean_ns",
			  contrast->calls[0] ? json_count(contrast->mean_ns[0]) : json_null(),
			  "where", where));
}
