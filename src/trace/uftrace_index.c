#include "trace/uftrace_index.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/lines.h"

enum { MAX_ANCESTORS = 1024, MAX_SESSIONS = 65536, LARGEST_LIBRARY_BYTES = 1 << 30 };

struct uftrace_mapping {
	uint64_t start;
	uint64_t end;
	uint64_t base;
	uint32_t module;
};

/* Neither its end nor its dlclose is recorded, and a later one may take its address. */
struct uftrace_library {
	uint64_t loaded_ns;
	uint64_t base;
	uint32_t tid;
	uint32_t module;
};

static int read_lines(const struct uftrace_index *index, const char *name, struct lines *lines,
		      struct error *err)
{
	char *path CLEANUP(free) = format_string("%s/%s", index->trace->path, name);

	return lines_read_regular(lines, path, err);
}

/* What follows " key=", or "". */
static const char *field(const char *line, const char *key)
{
	for (const char *at = line; (at = strstr(at, key)); at++)
		if (at > line && (at[-1] == ' ' || at[-1] == '\t') && at[strlen(key)] == '=')
			return at + strlen(key) + 1;
	return "";
}

static uint32_t id_field(const char *line, const char *key)
{
	return (uint32_t)strtoul(field(line, key), NULL, 10);
}

static uint64_t time_field(const char *line)
{
	char *end;
	uint64_t seconds = strtoull(field(line, "timestamp"), &end, 10);

	return seconds * NS_PER_SECOND + (*end == '.' ? strtoull(end + 1, NULL, 10) : 0);
}

static char *quoted_field(const char *line, const char *key)
{
	const char *start = field(line, key);
	const char *end = strrchr(start, '"');

	return *start == '"' && end > start ? copy_bytes(start + 1, (size_t)(end - start - 1))
					    : copy_string(start);
}

static uint32_t module_of(struct uftrace_index *index, const char *path)
{
	uint32_t number = name_table_add(&index->module_names, path_basename(path));

	VEC_REACH(index->modules, number)->name = index->module_names.texts.items[number];
	return number;
}

static void read_map(struct uftrace_index *index, struct uftrace_session *session)
{
	char *name CLEANUP(free) = format_string("sid-%s.map", session->id);
	struct lines lines CLEANUP_IN_PLACE(lines_free) = {0};
	struct error err;

	if (read_lines(index, name, &lines, &err) != 0)
		warn_user(index->trace->options.messages, "%s; its functions have no names",
			  err.cause);
	for (char *line; (line = lines_next(&lines));) {
		struct uftrace_mapping mapping;
		char *build_id = strstr(line, " build-id:");
		int path_at = 0;

		if (build_id)
			*build_id = '\0';
		if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %*s %*s %*s %*s %n", &mapping.start,
			   &mapping.end, &path_at) != 2 ||
		    !path_at)
			continue;
		mapping.module = module_of(index, text_trim(line + path_at));
		mapping.base = session->mappings.count > 0 &&
					       VEC_LAST(session->mappings)->module == mapping.module
				       ? VEC_LAST(session->mappings)->base
				       : mapping.start;
		*VEC_ADD(session->mappings) = mapping;
	}
}

static void add_session(struct uftrace_index *index, const char *line)
{
	struct uftrace_session *session = VEC_ADD(index->sessions);
	const char *id = field(line, "sid");

	session->start_ns = time_field(line);
	session->pid = *field(line, "pid") ? id_field(line, "pid") : id_field(line, "tid");
	session->executable = quoted_field(line, "exename");
	snprintf(session->id, sizeof(session->id), "%.*s",
		 (int)strspn(id, "0123456789abcdefABCDEF"), id);
	read_map(index, session);
}

static void add_library(struct uftrace_index *index, const char *line)
{
	char *path CLEANUP(free) = quoted_field(line, "libname");
	uint64_t base = strtoull(field(line, "base"), NULL, 16);

	VEC_FOR (session, index->sessions)
		if (text_after(field(line, "sid"), session->id))
			*VEC_ADD(session->libraries) = (struct uftrace_library){
				time_field(line), base, id_field(line, "tid"),
				module_of(index, path)};
}

static void add_thread(struct uftrace_index *index, uint32_t pid, uint32_t tid)
{
	uint64_t *known = int_map_place(&index->pids_of_threads, tid);

	if (*known)
		return;
	*VEC_ADD(index->trace->threads) = (struct trace_thread){.pid = pid, .tid = tid};
	/* The mark tells a pid of 0 from none. */
	*known = 1ULL << 32 | pid;
}

static int compare_sessions(const void *left, const void *right)
{
	const struct uftrace_session *a = left;
	const struct uftrace_session *b = right;

	return a->pid != b->pid ? COMPARE(a->pid, b->pid) : COMPARE(a->start_ns, b->start_ns);
}

int uftrace_index_read(struct uftrace_index *index, struct error *err)
{
	struct lines lines CLEANUP_IN_PLACE(lines_free) = {0};
	struct trace *trace = index->trace;

	if (read_lines(index, "task.txt", &lines, err) != 0)
		return -1;
	for (char *line; (line = lines_next(&lines));) {
		line = text_trim(line);

		uint32_t pid = id_field(line, "pid");

		if (index->sessions.count == MAX_SESSIONS ||
		    trace->threads.count == MAX_TRACE_THREADS)
			return fail_with(
				err, "record less at once",
				"cannot read %s: the limits are %d sessions and %d threads",
				trace->path, MAX_SESSIONS, MAX_TRACE_THREADS);
		if (text_after(line, "SESS"))
			add_session(index, line);
		else if (text_after(line, "DLOP"))
			add_library(index, line);
		else if (text_after(line, "TASK"))
			add_thread(index, pid, id_field(line, "tid"));
		if (text_after(line, "FORK") && id_field(line, "ppid")) {
			add_thread(index, pid, pid);
			*int_map_place(&index->parents, pid) = id_field(line, "ppid");
			*int_map_place(&index->fork_times, pid) = time_field(line) + 1;
		}
	}
	if (index->sessions.count == 0 || trace->threads.count == 0)
		return fail_with(err, "record it again",
				 "cannot read %s: its task.txt names no session or no thread",
				 trace->path);
	trace_add_fact(trace, "executable", index->sessions.items->executable);
	VEC_SORT(index->sessions, compare_sessions);
	VEC_FOR (session, index->sessions)
		VEC_SORT_BY(session->libraries, loaded_ns);
	return 0;
}

void uftrace_index_free(struct uftrace_index *index)
{
	VEC_FOR (session, index->sessions) {
		free(session->executable);
		VEC_FREE(session->mappings);
		VEC_FREE(session->libraries);
		int_map_free(&session->names);
	}
	VEC_FOR (module, index->modules)
		symbol_table_free(&module->symbols);
	VEC_FREE(index->sessions);
	VEC_FREE(index->modules);
	int_map_free(&index->parents);
	int_map_free(&index->fork_times);
	int_map_free(&index->pids_of_threads);
	name_table_free(&index->module_names);
	symbol_table_free(&index->given_symbols);
	close_at_scope_end(&index->directory_fd);
}

/* `*until_ns` becomes the time at which the process begins another. */
static struct uftrace_session *session_at(const struct uftrace_index *index, uint32_t pid,
					  uint64_t time_ns, uint64_t *until_ns)
{
	struct uftrace_session *sessions = index->sessions.items;

	*until_ns = UINT64_MAX;
	for (int ancestor = 0; pid && ancestor < MAX_ANCESTORS; ancestor++) {
		size_t after =
			VEC_LOWER_BOUND(session, index->sessions,
					session->pid < pid || (session->pid == pid &&
							       session->start_ns <= time_ns));

		if (ancestor == 0 && after < index->sessions.count && sessions[after].pid == pid)
			*until_ns = sessions[after].start_ns;
		if (after > 0 && sessions[after - 1].pid == pid)
			return &sessions[after - 1];
		time_ns = int_map_get(&index->fork_times, pid);
		pid = (uint32_t)int_map_get(&index->parents, pid);
	}
	return sessions;
}

/* "ADDRESS TYPE NAME", or "ADDRESS SIZE TYPE NAME". */
static void add_symbol(symbol_table *symbols, char *line)
{
	char *at;
	uint64_t start = strtoull(line, &at, 16);
	uint64_t size = 0;

	if (at == line || !strchr(" \t", *at))
		return;
	at += strspn(at, " \t");
	if (strcspn(at, " \t") > 1)
		size = strtoull(at, &at, 16);
	at += strspn(at, " \t");
	if (strcspn(at, " \t") != 1 || !at[1] || !strchr("TtWwPpK?", *at))
		return;

	/* A mark for the end of a range has no name, and yields to a function at its address. */
	bool is_mark = *at == '?';

	*VEC_ADD(*symbols) = (struct symbol){
		.start = start,
		.end = size ? start + size : 0,
		.raw = copy_string(is_mark ? "" : text_trim(at + 1)),
		.rank = is_mark,
	};
}

static symbol_table *symbols_of(struct uftrace_index *index, struct uftrace_module *module)
{
	char *name CLEANUP(free) = format_string("%s.sym", module->name);
	struct lines lines CLEANUP_IN_PLACE(lines_free) = {0};
	struct error ignored;

	if (!module->is_read && read_lines(index, name, &lines, &ignored) == 0) {
		for (char *line; (line = lines_next(&lines));)
			add_symbol(&module->symbols, line);
		symbol_table_settle(&module->symbols);
	}
	module->is_read = true;
	return &module->symbols;
}

static struct symbol *find_symbol(struct uftrace_index *index,
				  const struct uftrace_session *session, uint64_t address)
{
	struct symbol *symbol =
		symbol_table_find(&index->given_symbols, address - index->load_address);

	for (size_t i = session->mappings.count; !symbol && i-- > 0;) {
		const struct uftrace_mapping *mapping = &session->mappings.items[i];

		if (address < mapping->start || address >= mapping->end)
			continue;

		uint64_t base = index->has_relative_symbols || i > 0 ? mapping->base : 0;

		if (!index->given_symbols.count)
			base += index->load_address;
		symbol = symbol_table_find(
			symbols_of(index, &index->modules.items[mapping->module]), address - base);
		if (symbol && !*symbol->raw)
			symbol = NULL;
	}
	return symbol;
}

/* A forked process has its own libraries, and those that its ancestors had by then. */
static bool has_library(const struct uftrace_index *index, uint32_t pid,
			const struct uftrace_library *library)
{
	uint32_t owner = (uint32_t)int_map_get(&index->pids_of_threads, library->tid);

	for (int ancestor = 0; owner && pid != owner; ancestor++) {
		if (ancestor == MAX_ANCESTORS ||
		    int_map_get(&index->fork_times, pid) <= library->loaded_ns)
			return false;
		pid = (uint32_t)int_map_get(&index->parents, pid);
	}
	return true;
}

static struct symbol *find_library_symbol(struct uftrace_index *index,
					  const struct uftrace_scope *scope, uint64_t address)
{
	for (size_t i = scope->library_count; i-- > 0;) {
		const struct uftrace_library *library = &scope->session->libraries.items[i];

		if (address < library->base || !has_library(index, scope->pid, library))
			continue;

		struct symbol *symbol =
			symbol_table_find(symbols_of(index, &index->modules.items[library->module]),
					  address - library->base);

		if (symbol && *symbol->raw)
			return symbol;
	}
	return NULL;
}

static void move_scope(const struct uftrace_index *index, struct uftrace_scope *scope,
		       uint64_t time_ns)
{
	struct uftrace_session *session = session_at(index, scope->pid, time_ns, &scope->until_ns);

	scope->session = session;
	scope->library_count =
		VEC_LOWER_BOUND(library, session->libraries, library->loaded_ns <= time_ns);
	if (scope->library_count < session->libraries.count)
		scope->until_ns = MIN(scope->until_ns,
				      session->libraries.items[scope->library_count].loaded_ns);
	int_map_free(&scope->names);
}

static uint32_t name_of_place(struct trace *trace, uint64_t address)
{
	char *place CLEANUP(free) = format_string("<%" PRIx64 ">", address);

	if (!json_object_get(trace->facts, "unnamed_addresses")) {
		warn_user(trace->options.messages,
			  "%s has addresses with no symbol; --exe BINARY supplies them",
			  trace->path);
		json_object_set_new(trace->facts, "unnamed_addresses", json_true());
	}
	return trace_add_name(trace, place);
}

uint32_t uftrace_name_of(struct uftrace_index *index, struct uftrace_scope *scope, uint64_t time_ns,
			 uint64_t address)
{
	if (!scope->session || time_ns >= scope->until_ns)
		move_scope(index, scope, time_ns);

	uint64_t known =
		int_map_get(&scope->session->names, address) ?: int_map_get(&scope->names, address);

	if (known)
		return (uint32_t)(known - 1);

	struct symbol *lasting = find_symbol(index, scope->session, address);
	struct symbol *symbol = lasting ?: find_library_symbol(index, scope, address);
	uint32_t name = symbol ? trace_add_name(index->trace, symbol_name(symbol))
			       : name_of_place(index->trace, address);

	*int_map_place(lasting ? &scope->session->names : &scope->names, address) =
		(uint64_t)name + 1;
	return name;
}

bool uftrace_is_mapped(const struct uftrace_index *index, uint32_t pid, uint64_t time_ns,
		       uint64_t address)
{
	uint64_t until_ns;
	const struct uftrace_session *session = session_at(index, pid, time_ns, &until_ns);

	VEC_FOR (mapping, session->mappings)
		if (address >= mapping->start && address < mapping->end)
			return true;
	VEC_FOR (library, session->libraries)
		if (address - library->base < LARGEST_LIBRARY_BYTES)
			return true;
	return false;
}

void uftrace_index_add_all_names(struct uftrace_index *index)
{
	VEC_FOR (symbol, index->given_symbols)
		trace_add_name(index->trace, symbol_name(symbol));
	VEC_FOR (module, index->modules)
		VEC_FOR (symbol, *symbols_of(index, module))
			trace_add_name(index->trace, symbol_name(symbol));
}
