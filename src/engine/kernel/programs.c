#include "engine/kernel/programs.h"
#include "engine/kernel/kernel.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/tracking_abi.h"
#include "engine/collector.h"
#include "engine/kernel/load_log.h"
#include "engine/kernel/questions.h"
#include "engine/kernel/uprobe.h"
#include "spans.skel.h"

#define KERNEL_BTF_PATH "/sys/kernel/btf/vmlinux"
#define INITIAL_PID_NAMESPACE 0xeffffffcU

enum { ENTRIES_IN_A_BATCH = 512, MAX_REREADS = 4 };

static int fail_no_privileges(struct error *err)
{
	return fail_with(err, "run it as root (sudo), or grant it CAP_BPF and CAP_PERFMON",
			 "cannot load the BPF programs: permission denied");
}

static bool has_capability(unsigned capability)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

	syscall(SYS_capget, &header, sets);
	return sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}

int programs_check_support(struct error *err)
{
	if (!has_capability(CAP_SYS_ADMIN) &&
	    !(has_capability(CAP_BPF) && has_capability(CAP_PERFMON)))
		return fail_no_privileges(err);
	if (access(KERNEL_BTF_PATH, R_OK) != 0)
		return fail_with(
			err,
			"use Linux 6.1 or later built with CONFIG_DEBUG_INFO_BTF=y; in a container, mount /sys",
			"the kernel has no BTF: cannot read " KERNEL_BTF_PATH);
	load_log_begin(false);

	int cause = try_sleepable_uprobe();

	return cause ? load_log_fail(cause, err) : 0;
}

static struct kernel_settings settings_for(const struct target *target, const struct query *query)
{
	enum target_kind kind = target->options->kind;
	struct kernel_settings settings = {
		.hit = query->settings,
		.has_keys = query->keys[0].kind != SOURCE_NONE,
		.follows_children = target->options->covers_children,
		.follows_cgroup = kind == TARGET_CGROUP,
		.reports_every_exec = kind == TARGET_NAME || kind == TARGET_PATH,
	};
	struct stat namespace;

	if (kind == TARGET_NAME)
		memcpy(settings.name, target->options->name,
		       strnlen(target->options->name, sizeof(settings.name) - 1));
	if (stat("/proc/self/ns/pid", &namespace) == 0 && namespace.st_ino != INITIAL_PID_NAMESPACE)
		settings.pid_namespace = (uint32_t) namespace.st_ino;
	return settings;
}

static int load(struct programs *programs, const struct kernel_settings *settings)
{
	struct spans_bpf *skeleton = programs->skeleton = spans_bpf__open();

	if (!skeleton)
		return -errno;
	skeleton->rodata->config = *settings;
	skeleton->rodata->config.page_bytes = (uint32_t)getpagesize();
	bpf_map__set_max_entries(skeleton->maps.counters,
				 settings->hit.is_labelled ? 3 * MAX_KERNEL_SPANS + MAX_LABELS
							   : MAX_KERNEL_SPANS);
	if (settings->hit.is_recording)
		bpf_map__set_max_entries(skeleton->maps.span_events, SPAN_EVENT_BYTES);
	if (settings->hit.tracks_calls) {
		bpf_map__set_max_entries(skeleton->maps.call_slots, CALL_SLOTS);
		bpf_map__set_max_entries(skeleton->maps.spilled_calls, MAX_SPILLED_CALLS);
	}
	if (settings->finds_slow_calls)
		bpf_map__set_max_entries(skeleton->maps.slow_events, SLOW_EVENT_BYTES);
	bpf_program__set_autoload(skeleton->progs.on_switch, settings->finds_slow_calls);
	bpf_program__set_autoload(skeleton->progs.on_cgroup_move, settings->follows_cgroup);
	bpf_program__set_autoattach(skeleton->progs.tell_inode, false);
	bpf_program__set_autoattach(skeleton->progs.before_memory_lock, false);
	bpf_program__set_autoattach(skeleton->progs.before_any_call, false);
	if (programs->uses_multi)
		bpf_program__set_expected_attach_type(
			skeleton->progs.on_site, (enum bpf_attach_type)ATTACH_TYPE_UPROBE_MULTI);

	int result = spans_bpf__load(skeleton);

	if (result == 0 && settings->hit.is_labelled) {
		void *labels = mmap(NULL, sizeof(struct label_table), PROT_READ, MAP_SHARED,
				    bpf_map__fd(skeleton->maps.labels), 0);

		if (labels == MAP_FAILED)
			return -errno;
		programs->labels = labels;
	}
	if (result != 0)
		return result;
	skeleton->bss->clock_offset_ns = ask_clock_offset_ns(programs);
	return spans_bpf__attach(skeleton);
}

struct programs *programs_load(const struct target *target, const struct span_set *spans,
			       const struct engine_options *options, struct error *err)
{
	struct kernel_settings settings = settings_for(target, &options->query);

	settings.has_probes = span_request_has_probes(spans->request);
	/* Their rules take a quarter of the time that the programs need to load. */
	settings.has_futures = settings.has_probes && (spans->has_rust || spans->spans.count == 0);
	VEC_FOR (span, spans->spans)
		settings.has_futures |= span->is_polled && !span->is_function;
	settings.has_functions = spans->request->functions.patterns.count > 0;
	settings.finds_slow_calls = options->tracking.finds_slow;
	if (programs_check_support(err) != 0)
		return NULL;
	load_log_begin(target->messages->is_verbose);

	struct programs *programs = NEW(struct programs);

	programs->uses_multi = options->attach_method != ATTACH_PERF && kernel_has_uprobe_multi();

	int result = load(programs, &settings);

	if (result != 0)
		load_log_fail(-result, err);
	else if (options->attach_method == ATTACH_MULTI && !programs->uses_multi)
		fail_with(err, "leave --attach out", "this kernel has no usable uprobe_multi");
	else
		return programs;
	programs_free(programs);
	return NULL;
}

int programs_check_all(struct error *err)
{
	/* The verifier skips what is off, and no run both records and watches calls. */
	for (int records = 0; records < 2; records++) {
		struct programs *programs = NEW(struct programs);
		struct kernel_settings everything = {
			.hit = {.is_labelled = true,
				.is_recording = records,
				.tracks_calls = !records,
				.condition_count = MAX_CONDITIONS,
				.tests_at_end = true},
			.name = {'a'},
			.follows_children = true,
			.follows_cgroup = true,
			.has_probes = true,
			.has_futures = true,
			.has_functions = true,
			.has_keys = true,
			.finds_slow_calls = !records,
		};

		load_log_begin(false);
		programs->uses_multi = kernel_has_uprobe_multi();

		int result = load(programs, &everything);

		programs_free(programs);
		if (result != 0)
			return load_log_fail(-result, err);
	}
	return 0;
}

void programs_free(struct programs *programs)
{
	if (programs->labels)
		munmap((void *)programs->labels, sizeof(*programs->labels));
	spans_bpf__destroy(programs->skeleton);
	VEC_FREE(programs->site_specs);
	free(programs);
}

bool programs_have_futures(const struct programs *programs)
{
	return programs->skeleton->rodata->config.has_futures;
}

struct unknown_callers *programs_unknown_callers(const struct programs *programs)
{
	return &programs->skeleton->bss->unknown_callers;
}

int programs_site_program_fd(const struct programs *programs)
{
	return bpf_program__fd(programs->skeleton->progs.on_site);
}

int programs_events_fd(const struct programs *programs)
{
	return bpf_map__fd(programs->skeleton->maps.process_events);
}

int programs_span_events_fd(const struct programs *programs)
{
	return bpf_map__fd(programs->skeleton->maps.span_events);
}

uint64_t programs_take_lost_span_events(struct programs *programs)
{
	return __atomic_exchange_n(&programs->skeleton->bss->lost_span_events, 0, __ATOMIC_SEQ_CST);
}

int programs_add_site_spec(struct programs *programs, const struct site_spec *spec)
{
	uint32_t index = 0;

	for (; index < programs->site_specs.count; index++) {
		const struct site_spec *known = &programs->site_specs.items[index];

		if (known->span == spec->span && memcmp(known, spec, sizeof(*spec)) == 0)
			return (int)index;
	}
	if (bpf_map_update_elem(bpf_map__fd(programs->skeleton->maps.site_specs), &index, spec, 0))
		return -1;
	*VEC_ADD(programs->site_specs) = *spec;
	return (int)index;
}

void programs_set_spans(struct programs *programs, const struct span_set *spans)
{
	span_set_publish_names(spans, &programs->skeleton->bss->span_names);
	__atomic_store_n(&programs->skeleton->bss->span_count, (uint32_t)spans->spans.count,
			 __ATOMIC_SEQ_CST);
}

void programs_set_live(struct programs *programs, bool is_live)
{
	__atomic_store_n(&programs->skeleton->bss->is_live, is_live, __ATOMIC_SEQ_CST);
}

bool programs_follow(struct programs *programs, pid_t pid, bool is_followed)
{
	uint64_t *word = &programs->skeleton->bss->followed[(uint32_t)pid % PID_LIMIT / 64];
	uint64_t bit = 1ULL << (uint32_t)pid % 64;

	return bit & (is_followed ? __atomic_fetch_or(word, bit, __ATOMIC_SEQ_CST)
				  : __atomic_fetch_and(word, ~bit, __ATOMIC_SEQ_CST));
}

bool programs_set_cgroup(struct programs *programs, const struct cgroup_place *place)
{
	struct cgroup_place *known = &programs->skeleton->bss->cgroup_place;

	if (memcmp(known, place, sizeof(*place)) == 0)
		return false;
	/* Without an anchor no task is in it, so none is judged by half a name. */
	__atomic_store_n(&known->anchor_id, 0, __ATOMIC_SEQ_CST);
	known->hierarchy = place->hierarchy;
	memcpy(known->name, place->name, sizeof(known->name));
	__atomic_store_n(&known->anchor_id, place->anchor_id, __ATOMIC_SEQ_CST);
	return true;
}

bool programs_take_lost_events(struct programs *programs)
{
	return __atomic_exchange_n(&programs->skeleton->bss->lost_process_events, 0,
				   __ATOMIC_SEQ_CST) != 0;
}

static int read_octaves(const struct bpf_map *map, struct collector *collector)
{
	size_t key_bytes = bpf_map__key_size(map);
	char *keys CLEANUP(free) = allocate(ENTRIES_IN_A_BATCH, key_bytes);
	struct owned_octave *entries CLEANUP(free) = allocate(ENTRIES_IN_A_BATCH, sizeof(*entries));
	int fd = bpf_map__fd(map);
	uint64_t position = 0;
	int result = 0;

	for (void *from = NULL; result == 0; from = &position) {
		uint32_t count = ENTRIES_IN_A_BATCH;

		result = bpf_map_lookup_batch(fd, from, &position, keys, entries, &count, NULL);
		if (result != 0 && result != -ENOENT)
			return result;
		for (uint32_t i = 0; i < count; i++) {
			struct owned_octave *entry = &entries[i];

			if (!entry->key.is_set)
				continue;
			for (int n = 0; n < MAX_REREADS && !octave_is_consistent(&entry->octave);
			     n++)
				bpf_map_lookup_elem(fd, keys + i * key_bytes, entry);
			collector_add_octave(collector, entry->key.series, entry->key.octave,
					     &entry->octave);
		}
	}
	return 0;
}

static int read_counters(const struct programs *programs, struct collector *collector,
			 uint32_t first_series, uint64_t count)
{
	int fd = bpf_map__fd(programs->skeleton->maps.counters);
	struct sharded_counters sharded;

	for (uint32_t series = first_series; series < first_series + count; series++) {
		struct counters sum = {0};
		uint32_t place = series_place(series, MAX_KERNEL_SPANS);
		int result = bpf_map_lookup_elem(fd, &place, &sharded);

		if (result != 0)
			return result;
		for (int shard = 0; shard < MAX_SHARDS; shard++)
			for (int kind = 0; kind < COUNTER_KINDS; kind++)
				sum.of[kind] += sharded.shards[shard].of[kind];
		collector_add_counters(collector, series, &sum);
	}
	return 0;
}

int programs_read(const struct programs *programs, const struct span_set *spans,
		  struct snapshot *total, struct error *err)
{
	struct collector *collector CLEANUP(collector_finish) =
		collector_new(total, spans, &kernel_engine_kind.facts, programs->labels);
	uint32_t last_base = programs->labels ? SERIES_LABEL : 0;
	int result = read_octaves(programs->skeleton->maps.octave_slots, collector);

	total->tail_callee_traps = LOAD_ONCE(programs->skeleton->bss->tail_callee_hits);
	if (result == 0)
		result = read_octaves(programs->skeleton->maps.octaves, collector);
	for (uint32_t base = 0; result == 0 && base <= last_base; base = next_series_base(base))
		result = read_counters(programs, collector, base,
				       base == SERIES_LABEL
					       ? MIN(LOAD_ONCE(programs->labels->count), MAX_LABELS)
					       : spans->spans.count);
	if (result != 0)
		return fail_with(err, "check that the machine has memory to spare",
				 "cannot read the counts from the kernel: %s", strerror(-result));
	return 0;
}
