#include "stats/snapshot.h"

#include <string.h>
#include <sys/param.h>

#include "base/text.h"

static int label_rank(const char *label)
{
	if (!label)
		return 0;
	return strcmp(label, LABEL_OTHER) == 0 ? 2 : 1;
}

int compare_labels(const char *a, const char *b)
{
	int order = COMPARE(label_rank(a), label_rank(b));

	return order || !a || !b ? order : strverscmp(a, b);
}

static int compare_place(const struct tally *tally, uint32_t span_index, const char *label)
{
	int order = COMPARE(tally->span_index, span_index);

	return order ? order : compare_labels(tally->label, label);
}

static struct tally *find(const struct snapshot *snapshot, uint32_t span_index, const char *label,
			  size_t *at)
{
	*at = VEC_LOWER_BOUND(tally, snapshot->tallies,
			      compare_place(*tally, span_index, label) < 0);
	if (*at == snapshot->tallies.count)
		return NULL;

	struct tally *next = snapshot->tallies.items[*at];

	return compare_place(next, span_index, label) == 0 ? next : NULL;
}

const struct tally *snapshot_find(const struct snapshot *snapshot, uint32_t span_index,
				  const char *label)
{
	size_t at;

	return find(snapshot, span_index, label, &at);
}

struct tally *snapshot_tally(struct snapshot *snapshot, const struct tally *like, const char *label)
{
	size_t at;
	struct tally *tally = find(snapshot, like->span_index, label, &at);

	if (tally)
		return tally;
	tally = NEW(struct tally);
	tally->span_index = like->span_index;
	tally->span = like->span;
	tally->engine = like->engine;
	tally->is_instant = like->is_instant;
	tally->is_polled = like->is_polled;
	tally->lacks_inlined_calls = like->lacks_inlined_calls;
	tally->label = label ? copy_string(label) : NULL;
	*VEC_INSERT(snapshot->tallies, at) = tally;
	return tally;
}

struct snapshot snapshot_since(const struct snapshot *now, const struct snapshot *before)
{
	static const struct tally nothing;
	struct snapshot gained = {now->end_wall_ns, now->length_ns - before->length_ns,
				  .tallies = {0}};

	VEC_FOR (entry, now->tallies) {
		const struct tally *later = *entry;
		const struct tally *found = snapshot_find(before, later->span_index, later->label);
		const struct tally *earlier = found ? found : &nothing;
		struct tally *tally = snapshot_tally(&gained, later, later->label);

		tally->figures = figures_since(&later->figures, &earlier->figures);
		tally->polls = histogram_since(&later->polls, &earlier->polls);
		tally_finish(tally);
	}
	return gained;
}

static int compare_busiest_first(const void *left, const void *right)
{
	const struct tally *a = *(const struct tally *const *)left;
	const struct tally *b = *(const struct tally *const *)right;
	int order = COMPARE(b->figures.count, a->figures.count);

	return order ? order : compare_place(a, b->span_index, b->label);
}

size_t snapshot_span_count(const struct snapshot *snapshot)
{
	return snapshot->tallies.count ? (*VEC_LAST(snapshot->tallies))->span_index + 1 : 0;
}

static bool has_own_label(const struct snapshot *snapshot, const struct tally *tally)
{
	return label_rank(tally->label) == 1 &&
	       snapshot_find(snapshot, tally->span_index, tally->label);
}

struct snapshot snapshot_top(const struct snapshot *snapshot, size_t limit, bool is_labelled,
			     const struct snapshot *earlier)
{
	struct snapshot top = {snapshot->end_wall_ns, snapshot->length_ns, .tallies = {0}};
	size_t *kept CLEANUP(free) = allocate(snapshot_span_count(snapshot) + 1, sizeof(*kept));
	VEC(const struct tally *) ranked CLEANUP_VEC = {0};

	VEC_FOR (tally, snapshot->tallies)
		if (earlier && has_own_label(earlier, *tally)) {
			kept[(*tally)->span_index]++;
			tally_merge(snapshot_tally(&top, *tally, (*tally)->label), *tally);
		} else {
			*VEC_ADD(ranked) = *tally;
		}
	VEC_SORT(ranked, compare_busiest_first);
	VEC_FOR (entry, ranked) {
		const struct tally *tally = *entry;
		bool competes = !is_labelled || label_rank(tally->label) == 1;

		if (!competes || kept[is_labelled ? tally->span_index : 0]++ < limit)
			tally_merge(snapshot_tally(&top, tally, tally->label), tally);
		else if (is_labelled)
			tally_merge(snapshot_tally(&top, tally, LABEL_OTHER), tally);
	}
	return top;
}

void snapshot_free(struct snapshot *snapshot)
{
	VEC_FOR (tally, snapshot->tallies) {
		tally_free(*tally);
		free(*tally);
	}
	VEC_FREE(snapshot->tallies);
}

void tally_finish(struct tally *tally)
{
	struct figures *figures = &tally->figures;

	figures->count =
		tally->is_instant ? figures->counts[COUNT_INSTANTS] : figures->durations.count;
	COUNTER_FIELDS_FOR (field)
		figures->is_known[field->counter] |= !field->is_optional;
	figures->is_known[COUNT_INLINED] = !tally->lacks_inlined_calls;
	if (!tally->is_polled)
		return;
	figures_set(figures, COUNT_POLLS, tally->polls.count);
	figures_set(figures, COUNT_BUSY_NS, tally->polls.sum_ns);
	figures_set(figures, COUNT_MAX_POLL_NS, tally->polls.max_ns);
	figures->is_known[COUNT_MAX_POLL_NS] = tally->polls.count > 0;
	figures->is_known[COUNT_CANCELLED] = true;
}

double tally_rate(const struct tally *tally, const struct snapshot *snapshot)
{
	return (double)tally->figures.count * 1e9 / (double)MAX(snapshot->length_ns, 1);
}

bool tally_is_idle(const struct tally *tally)
{
	const struct figures *figures = &tally->figures;

	for (int kind = 0; kind < COUNTER_KINDS; kind++)
		if (figures->counts[kind])
			return false;
	return figures->count + tally->polls.count + figures->counts[COUNT_CANCELLED] == 0;
}

void tally_merge(struct tally *tally, const struct tally *other)
{
	figures_add(&tally->figures, &other->figures);
	histogram_merge(&tally->polls, &other->polls);
}

bool counts_polls(const struct tally *tally)
{
	return tally->is_polled && text_after(tally->span, "fn:");
}

const char *inlining_mark(const struct tally *tally)
{
	return tally->figures.counts[COUNT_INLINED] ? "~" : "";
}

void tally_free(struct tally *tally)
{
	figures_free(&tally->figures);
	histogram_free(&tally->polls);
	free(tally->label);
}

char *span_title(const char *span, const char *label)
{
	return label ? format_string("%s[%s]", span, label) : copy_string(span);
}
