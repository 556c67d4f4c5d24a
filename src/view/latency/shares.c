#include "view/latency/shares.h"

#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"
#include "view/objects.h"

/* A share matters if it is at least this part of the whole. */
enum { SHARES_SHOWN = 3, PART_OF_A_CALL = 20, PART_OF_A_RISE = 100 };

/* It goes on from a column of ten. */
static void print_share(FILE *out, const struct stack_share *share, const char *sign, uint64_t ns)
{
	char *callee CLEANUP(free) = share->callee ? text_printable(share->callee) : NULL;

	fprintf(out, "%s%s %s%s%s\n", sign, duration_text((double)ns).text,
		share->state == STATE_WAITING ? "waiting for a CPU" : state_name(share->state),
		callee ? " in " : "", callee ?: "");
	VEC_FOR (frame, share->own_frames) {
		char *printable CLEANUP(free) = text_printable(*frame);

		fprintf(out, "            %s %s\n", frame == share->own_frames.items ? "at" : "by",
			printable);
	}
}

void print_where(FILE *out, const struct call_report *call)
{
	for (size_t i = 0; i < MIN(call->where.count, SHARES_SHOWN); i++) {
		const struct stack_share *share = &call->where.items[i];

		if (i > 0 &&
		    share->ns < (call->polls.longest_ns ?: call->duration_ns) / PART_OF_A_CALL)
			return;
		fputs(i ? "          " : "  where:  ", out);
		print_share(out, share, "", share->ns);
	}
}

struct difference {
	const struct slow_contrast *contrast;
	const struct stack_share *share;
	/* Over all the span's slow calls. */
	double total_ns;
};

static int compare_largest_first(const void *left, const void *right)
{
	return COMPARE(((const struct difference *)right)->total_ns,
		       ((const struct difference *)left)->total_ns);
}

static bool is_same_place(const struct stack_share *a, const struct stack_share *b)
{
	bool is_same = a->state == b->state && a->own_frames.count == b->own_frames.count;

	for (size_t i = 0; is_same && i < a->own_frames.count; i++)
		is_same = strcmp(a->own_frames.items[i], b->own_frames.items[i]) == 0;
	return is_same;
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
	VEC(struct difference) all CLEANUP_VEC = {0};
	size_t shown = 0;

	VEC_FOR (contrast, calls->contrasts)
		VEC_FOR (share, contrast->shares)
			if (share->ns > share->usual_ns + contrast->mean_ns[1] / PART_OF_A_RISE)
				*VEC_ADD(all) =
					(struct difference){contrast, share,
							    (double)(share->ns - share->usual_ns) *
								    (double)contrast->calls[1]};
	VEC_SORT(all, compare_largest_first);
	for (size_t i = 0; i < all.count && shown < SHARES_SHOWN; i++) {
		struct difference next = all.items[i];
		bool is_new = true;

		/* A span has the places of those inside it too. */
		for (size_t j = 0; j < shown; j++)
			is_new &= !is_same_place(all.items[j].share, next.share);
		if (!is_new)
			continue;
		if (shown == 0 || all.items[shown - 1].contrast != next.contrast)
			print_heading(out, next.contrast);
		all.items[shown++] = next;
		fprintf(out, "  %zu.      ", shown);
		print_share(out, next.share, "+", next.share->ns - next.share->usual_ns);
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
