/* The libFuzzer targets. $PARSER picks one. Each also runs the views of what it has read. */
#include <fcntl.h>
#include <sanitizer/lsan_interface.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include "base/files.h"
#include "cmd/page_files.h"
#include "code/operand.h"
#include "compare/verdict.h"
#include "plan/query.h"
#include "process/perf_map.h"
#include "run/cargo_runner.h"
#include "saved/join.h"
#include "tests/fuzz/fuzzer.h"
#include "trace/format.h"
#include "trace/writer.h"
#include "view/comparison_table.h"
#include "view/profile/profile_views.h"
#include "view/trace/annotation.h"
#include "view/trace/trace_views.h"

#define SEPARATOR "=NEXT="

struct messages quiet = {.is_quiet = true};
struct error err;
FILE *nowhere;

static bool find_any_symbol(const void *symbols, const char *name, uint64_t *address)
{
	*address = strlen(name) << 61;
	return *name == 's';
}

static void fuzz_operands(const struct input *input)
{
	string_list operands CLEANUP_IN_PLACE(string_list_free) = {0};

	operands_split(input->text, &operands);
	VEC_FOR (operand, operands) {
		operand_parse(*operand,
			      &(struct operand_context){EM_X86_64, 0x1000, find_any_symbol, NULL});
		operand_parse(*operand,
			      &(struct operand_context){EM_AARCH64, 0x1000, find_any_symbol, NULL});
	}
}

static void fuzz_where(const struct input *input)
{
	query_parse_where(&(struct query){0}, input->text, &err);
	query_parse_by(&(struct query){0}, input->text, &err);
	query_parse_key(&(struct query){0}, input->text, &err);
}

static void fuzz_saved(const struct input *input)
{
	saved_run_list runs CLEANUP_IN_PLACE(saved_run_list_free) = {0};
	struct joined joined CLEANUP_IN_PLACE(joined_free) = {0};
	struct comparison comparison CLEANUP_IN_PLACE(comparison_free) = {0};
	struct page page CLEANUP_IN_PLACE(page_free) = {0};

	if (saved_read(input->path.text,
		       &(struct saved_options){.keeps_buckets = true, .messages = &quiet}, &runs,
		       &err) != 0)
		return;
	saved_join(&runs, 0, &joined, &err);
	compare_saved_runs(&comparison, (saved_run_list[]){runs, runs},
			   &(struct gate_choice){.figures = ~0U}, &err);
	give_verdict(&comparison, 0, true, &quiet);
	print_comparison(nowhere, &comparison, &(struct comparison_style){0});
	page_begin(&page, "");
	page_add_saved_files(&page, "", (char *[]){(char *)input->path.text}, 1, &quiet, &err);
}

static void annotate_all(struct trace *trace, enum format format)
{
	struct line_times times CLEANUP_IN_PLACE(line_times_free) = {0};
	struct recorded_files files CLEANUP_IN_PLACE(recorded_files_free) = {0};
	struct instruction_times instructions CLEANUP_IN_PLACE(instruction_times_free) = {0};
	struct annotation annotation = {nowhere, &files, &instructions};
	const struct source_options sources = {0};

	if (line_times_of_trace(&times, trace, NULL, &err) != 0)
		return;
	recorded_files_begin(&files, &times, &sources);
	if (instruction_times_of(&instructions, &times, &files.objects, &err) != 0)
		return;
	if (format == FORMAT_TEXT)
		print_annotation_text(&annotation, 100);
	else
		print_annotation_objects(&annotation, format);
}

static void view_trace(const char *path, size_t choice)
{
	struct filter_rules rules = {.depth_limit = choice % 3, .shortest_ns = choice % 2};
	struct trace *trace CLEANUP(trace_free) = trace_open(
		path, &(struct trace_options){.rules = &rules, .messages = &quiet}, &err);
	struct page page CLEANUP_IN_PLACE(page_free) = {0};

	if (!trace)
		return;
	print_replay(nowhere, trace, &err);
	print_chrome_trace(nowhere, trace, &err);
	print_pprof_of_trace(nowhere, trace, &err);
	print_trace_info(nowhere, trace, FORMAT_TEXT, &err);
	page_begin(&page, "");
	page_add_trace(&page, trace, &(struct source_options){0}, &err);
	if (trace->stacks)
		annotate_all(trace, choice % 3);
}

static void fuzz_trace(const struct input *input)
{
	view_trace(input->path.text, input->size);
}

static FILE *reopen_empty(const struct input *input)
{
	if (ftruncate(input->fd, 0) != 0 || lseek(input->fd, 0, SEEK_SET) != 0)
		abort();
	return checked(fdopen(dup(input->fd), "w"));
}

/* With two names and a thread. */
static void begin_recording(struct trace_writer *writer, FILE *file, struct name_table *names,
			    uint32_t version)
{
	name_table_add(names, "a");
	name_table_add(names, "b");
	setbuf(file, NULL);
	trace_writer_begin(writer, file, names, version);
	trace_writer_note(writer, json_pack("{ss si}", "type", "thread", "number", 0));
}

/* The input is the content of a chunk, behind checksums that a fuzzer could not get right. */
static void fuzz_events(const struct input *input)
{
	struct name_table names CLEANUP_IN_PLACE(name_table_free) = {0};
	struct trace_writer writer CLEANUP_IN_PLACE(trace_writer_free);
	size_t room = ZSTD_compressBound(input->size);
	char *stored CLEANUP(free) = allocate(room, 1);
	FILE *file CLEANUP(fclose) = reopen_empty(input);

	begin_recording(&writer, file, &names, VERSION_OF_CALLS);
	trace_writer_events(&writer, 0, NULL, 0);

	struct chunk_header header = {
		.kind = CHUNK_EVENTS - (unsigned char)input->bytes[0] / 100,
		.stored_bytes =
			(uint32_t)ZSTD_compress(stored, room, input->bytes + 1, input->size - 1, 1),
		.plain_bytes = (uint32_t)input->size - 1,
		.code_bytes =
			(uint32_t)(input->size - 1) * ((unsigned char)input->bytes[0] % 10) / 10,
	};

	header.checksum =
		(uint32_t)crc32(0, (const void *)&header, offsetof(struct chunk_header, checksum));
	if (write(input->fd, &header, sizeof(header)) > 0 &&
	    write(input->fd, stored, header.stored_bytes) > 0)
		view_trace(input->path.text, input->size);
}

/* The input is a chunk of frames, the separator, and a chunk of stacks. */
static void fuzz_stacks(const struct input *input)
{
	const char *end = input->bytes + input->size;
	const char *middle = memmem(input->bytes, input->size, SEPARATOR, strlen(SEPARATOR)) ?: end;
	const char *stacks = middle < end ? middle + strlen(SEPARATOR) : end;
	const struct event events[] = {
		{.time_ns = 1}, {.time_ns = 3, .name = 1}, {.time_ns = 9, .kind = EVENT_EXIT}};
	struct name_table names CLEANUP_IN_PLACE(name_table_free) = {0};
	struct trace_writer writer CLEANUP_IN_PLACE(trace_writer_free);
	FILE *file CLEANUP(fclose) = reopen_empty(input);

	begin_recording(&writer, file, &names, VERSION_OF_SAMPLES);
	trace_writer_chunk(&writer, (struct chunk_header){.kind = CHUNK_FRAMES}, input->bytes,
			   (size_t)(middle - input->bytes));
	trace_writer_chunk(&writer, (struct chunk_header){.kind = CHUNK_STACKS}, stacks,
			   (size_t)(end - stacks));
	trace_writer_events(&writer, 0, events, COUNT_OF(events));
	view_trace(input->path.text, input->size);
}

/* The input is the chunk of values for events of every kind. */
static void fuzz_values(const struct input *input)
{
	struct event events[2 * EVENT_LOST + 2] = {0};
	struct name_table names CLEANUP_IN_PLACE(name_table_free) = {0};
	struct trace_writer writer CLEANUP_IN_PLACE(trace_writer_free);
	FILE *file CLEANUP(fclose) = reopen_empty(input);

	for (size_t i = 1; i < COUNT_OF(events); i += 2)
		event_set(&events[i], i / 2, i, 1, 1, 0);
	begin_recording(&writer, file, &names, VERSION_OF_CALLS);
	trace_writer_note(&writer, json_pack("{ss sb}", "type", "start", "has_values", true));
	trace_writer_chunk(&writer, (struct chunk_header){.kind = CHUNK_VALUES}, input->bytes,
			   input->size);
	trace_writer_events(&writer, 0, events, COUNT_OF(events));
	view_trace(input->path.text, input->size);
}

/* The sample recording's thread is the one that the seed names. */
static void fuzz_uftrace(const struct input *input)
{
	const char *task = memmem(input->bytes, input->size, " tid=", strlen(" tid="));
	char *number CLEANUP(free) =
		task ? copy_bytes(task + 5, MIN(8, input->size - (size_t)(task + 5 - input->bytes)))
		     : copy_string("");
	char *data CLEANUP(free) = format_string("%lu.dat", strtoul(number, NULL, 10));
	const char *names[] = {"info", "task.txt", "sid-0000000000000001.map", "program.sym", data};
	char directory[] = "/dev/shm/rust_perf-fuzz.XXXXXX";
	int directory_fd CLEANUP(close) = open(checked(mkdtemp(directory)), O_PATH);
	const char *end = input->bytes + input->size;
	const char *at = input->bytes;

	for (size_t i = 0; i < COUNT_OF(names) && at < end; i++) {
		const char *next = memmem(at, (size_t)(end - at), SEPARATOR, strlen(SEPARATOR));
		int fd CLEANUP(close) = openat(directory_fd, names[i], O_WRONLY | O_CREAT, 0600);

		if (write(fd, at, (size_t)((next ? next : end) - at)) < 0)
			abort();
		at = next ? next + strlen(SEPARATOR) : end;
	}
	view_trace(directory, input->size);
	for (size_t i = 0; i < COUNT_OF(names); i++)
		unlinkat(directory_fd, names[i], 0);
	rmdir(directory);
}

static void fuzz_valgrind(const struct input *input)
{
	pattern_list patterns CLEANUP_IN_PLACE(pattern_list_free) = {0};
	struct profile profile CLEANUP_IN_PLACE(profile_free) = {.patterns = &patterns};
	struct page page CLEANUP_IN_PLACE(page_free) = {0};

	pattern_list_add(&patterns, "", "*e*", &err);
	if (profile_read(&profile, input->path.text, &err) != 0)
		return;

	struct profile_style style = {
		.format = input->size % 3, .table = profile.tool, .grouping = input->size / 3 % 3};

	print_profile(nowhere, &profile, &style);
	if (profile.tool == TOOL_CALLGRIND)
		print_callers(nowhere, &profile, &style);
	page_begin(&page, "");
	page_add_profile(&page, "", &profile);
}

static void fuzz_perf_map(const struct input *input)
{
	struct perf_map *map CLEANUP(perf_map_free) = perf_map_new(getpid());
	string_list lines CLEANUP_IN_PLACE(string_list_free) = {0};

	string_list_split(&lines, input->text, '\n');
	VEC_FOR (line, lines) {
		perf_map_add_line(map, *line, strlen(*line));
		fputs(perf_map_name(map, strtoull(*line, NULL, 16) + 1) ?: "", nowhere);
	}
}

static void fuzz_runner(const struct input *input)
{
	FILE *in CLEANUP(fclose) = checked(fopen(input->path.text, "re"));

	for (struct cargo_run run = {0}; cargo_run_read(&run, in); cargo_run_free(&run))
		cargo_run_restore(&run, "PARSER=1");
}

/* libelf loses a buffer of its own on some damaged string tables. */
const char *__lsan_default_suppressions(void)
{
	return "leak:libelf.so";
}

/* libFuzzer's own limit is on wall time, which a fuzzer that waits for a processor uses up. */
static void limit_processor_time(void)
{
	static timer_t timer;
	static bool has_timer;
	struct sigevent end = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGABRT};

	has_timer = has_timer || timer_create(CLOCK_PROCESS_CPUTIME_ID, &end, &timer) == 0;
	if (timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = 60}, NULL) != 0)
		abort();
}

int LLVMFuzzerTestOneInput(const char *bytes, size_t size);

int LLVMFuzzerTestOneInput(const char *bytes, size_t size)
{
	static const struct {
		const char *name;
		void (*run)(const struct input *input);
	} parsers[] = {
		{"elf", fuzz_elf},	     {"operands", fuzz_operands},
		{"where", fuzz_where},	     {"saved", fuzz_saved},
		{"recording", fuzz_trace},   {"events", fuzz_events},
		{"stacks", fuzz_stacks},     {"values", fuzz_values},
		{"uftrace", fuzz_uftrace},   {"measureme", fuzz_trace},
		{"valgrind", fuzz_valgrind}, {"agent", fuzz_agent},
		{"code", fuzz_code},	     {"package", fuzz_package},
		{"tracking", fuzz_tracking}, {"injection", fuzz_injection},
		{"runner", fuzz_runner},     {"perf_map", fuzz_perf_map},
		{"types", fuzz_types},
	};
	char *text CLEANUP(free) = copy_bytes(bytes, size);
	int fd CLEANUP(close) = memfd_create("input", 0);

	limit_processor_time();
	nowhere = nowhere ? nowhere : fopen("/dev/null", "w");
	if (size == 0 || write(fd, bytes, size) != (ssize_t)size)
		return 0;
	for (size_t i = 0; i < COUNT_OF(parsers); i++) {
		if (text_compare_optional(getenv("PARSER"), parsers[i].name) == 0) {
			parsers[i].run(&(struct input){bytes, size, text, fd, fd_path(fd)});
			return 0;
		}
	}
	abort();
}
