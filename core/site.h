/* What an engine is told about each probe site, and about the run as a whole. */
#pragma once

#include "core/labels.h"
#include "core/value_steps.h"

enum {
	MAX_SPANS = 1 << 18,
	/* Of a function that is only watched for the sake of those that tail-call it. */
	NO_SPAN = MAX_SPANS,
	MAX_CONDITIONS = 4,
	MAX_ARGUMENTS = 12,
	/* Of a tracked call. A recorded one has up to MAX_ARGUMENTS. */
	MAX_KEPT_VALUES = 8,
	NO_REGISTER = 0xff,
};

/* Registers are numbered by their place in the kernel's `struct pt_regs`. */
enum x86_register {
	X86_R15,
	X86_R14,
	X86_R13,
	X86_R12,
	X86_RBP,
	X86_RBX,
	X86_R11,
	X86_R10,
	X86_R9,
	X86_R8,
	X86_RAX,
	X86_RCX,
	X86_RDX,
	X86_RSI,
	X86_RDI,
	X86_RIP = 16,
	X86_FLAGS = 18,
	X86_RSP,
};
enum arm64_register { ARM64_X30 = 30, ARM64_SP, ARM64_PC };

#if defined(__TARGET_ARCH_arm64) || defined(__aarch64__)
enum { STACK_POINTER = ARM64_SP, PROGRAM_COUNTER = ARM64_PC, CALL_PUSHES_BYTES = 0 };
enum { FRAME_POINTER = 29, RESULT_ADDRESS_REGISTER = 8 };
#else
enum { STACK_POINTER = X86_RSP, PROGRAM_COUNTER = X86_RIP, CALL_PUSHES_BYTES = 8 };
enum { FRAME_POINTER = X86_RBP, RESULT_ADDRESS_REGISTER = X86_RDI };
#endif

enum arg_kind {
	ARG_UNREADABLE,
	ARG_CONSTANT, /* offset */
	ARG_REGISTER, /* base >> shift */
	ARG_MEMORY,   /* *(base + (index << shift) + offset) */
};

struct arg_spec {
	int64_t offset;
	uint8_t kind;
	uint8_t base;
	uint8_t index;
	uint8_t shift;
	uint8_t size_bytes;
	bool is_signed;
	bool is_float;
	/* It is the low half of a wider one. */
	bool is_cut;
};

/* Whether any memory that it names is on the stack, or a part of the file. */
SHARED bool is_mapped_operand(const struct arg_spec *arg)
{
	return arg->index == NO_REGISTER &&
	       (arg->base == STACK_POINTER || arg->base == PROGRAM_COUNTER);
}

enum value_form {
	VALUE_NONE,
	VALUE_PID,
	VALUE_TID,
	VALUE_COMM,
	/* The others are what their steps leave. */
	VALUE_NUMBER,
	/* The high half of 128 bits, and then the low one. */
	VALUE_WIDE,
	/* A descriptor, which stands for its file's name. A path from there may come before it. */
	VALUE_FILE,
	VALUE_C_STRING,
	/* These two are an address, and then a length. A NUL ends the second sooner. */
	VALUE_SIZED_STRING,
	VALUE_PADDED_STRING,
};

struct value_spec {
	uint8_t form;
	/* An `enum label_kind`. LABEL_NEGATIVE for one that may be. */
	uint8_t number_kind;
	uint8_t first_step;
	uint8_t step_count;
	uint16_t notation;
	/* Of a label: it is read when the call ends. */
	bool is_at_end;
	/* The program declared this argument a label, so it is null or points at a string. */
	uint8_t is_declared : 2;
	/* Of a text. Each applies to what the one before leaves. */
	uint8_t takes_word : 2;
	uint8_t takes_length : 2;
	uint8_t takes_bucket : 2;
};

/* The right side of a condition, in the type that its left side has at one site. */
struct site_test {
	/* For a text, which the run's settings have, only the kind is set. */
	uint64_t wanted;
	uint64_t wanted_kind;
};

enum value_use {
	VALUE_OF_LABEL,
	VALUE_OF_KEY,
	/* The one that the program gave, for a tracked call. */
	VALUE_OF_OWN_LABEL,
	VALUE_OF_TEST,
	/* The arguments by name, or the result. The list ends at one with no form. */
	VALUE_OF_KEPT = VALUE_OF_TEST + MAX_CONDITIONS,
	VALUE_USES = VALUE_OF_KEPT + MAX_ARGUMENTS,
};

enum kept_arguments { KEEPS_NO_ARGUMENTS, KEEPS_ALL_ARGUMENTS, KEEPS_SOME_ARGUMENTS };

struct site_values {
	struct value_spec specs[VALUE_USES];
	struct site_test tests[MAX_CONDITIONS];
	uint32_t kept_names[MAX_ARGUMENTS];
	/* Those that hold a declared label and its length, if that is all it takes to read it. */
	uint8_t label_registers[2];
	bool has_label_in_registers;
	/* Some value is read behind a pointer, or by another system call. */
	bool follows_pointers;
	/* Of an entry: an exit will need ADDRESS_OF_RESULT. */
	uint8_t keeps_result_address;
	/* Of a start that is recorded. A function with no parameters keeps all of them. */
	uint8_t kept_arguments;
	uint16_t step_count;
	/* A copy may end behind the last one that is used. */
	struct value_step steps[MAX_SITE_STEPS];
};

SHARED size_t site_values_bytes(const struct site_values *values)
{
	return offsetof(struct site_values, steps) + values->step_count * sizeof(*values->steps);
}

enum site_role {
	ROLE_START,
	ROLE_END,
	ROLE_INSTANT,
	/* Before and after each poll of a future. */
	ROLE_POLL,
	ROLE_POLLED,
	/* A future gets a label after its start. As a recorded event it has the new series. */
	ROLE_LABEL,
	/* These are the roles of recorded events only. */
	ROLE_FUTURE_START,
	ROLE_FUTURE_END,
	/* Just before a ROLE_LABEL: that future, as its other events name it. */
	ROLE_BEFORE_LABEL,
	/* A panic, an exception or longjmp has left the call, at some time before. */
	ROLE_UNWOUND,
	/* A function has jumped to code with no hooks; and later, its end was not seen. */
	ROLE_LEFT_UNSEEN,
	ROLE_CUT_SHORT,
	ROLE_COUNT,
	/* Of an action that only leads a loop past an entry's hook. */
	NO_ROLE,
};

enum span_sort {
	SORT_PLAIN,
	SORT_FUTURE,
	/* The same, for the `tracing` layer, whose one start site names the span at each hit. */
	SORT_NAMED,
};

/* What goes into the histogram of a future's span. */
enum timed { TIMED_WALL, TIMED_BUSY, TIMED_POLLS };

enum pairing {
	PAIR_BY_THREAD,
	PAIR_BY_KEY,
	/* By a key that is unique. A guard made while nobody traced has no start, and key 0. */
	PAIR_BY_GUARD,
	/* A function. */
	PAIR_BY_STACK,
};

enum function_exit {
	EXIT_NONE,
	EXIT_RETURN,
	/* To a function that is watched, and whose return then ends the call. */
	EXIT_TAIL_CALL,
	/* To any other. The call ends where its caller goes on, if that place has a hook. */
	EXIT_UNKNOWN_CALLEE,
	/* A jump back to the entry, which is then no new call. */
	EXIT_LOOP,
	/* Any of those jumps or none, as its destination turns out. */
	EXIT_COMPUTED,
	/* In a caller, at a call or behind it. No earlier callee is still running then. */
	EXIT_IN_CALLER,
};

enum {
	FUNCTION_PARTS = 2,
	/* A jump's condition is 0 if it has none, this, or the last plus the low bits of its
	   opcode. */
	CONDITION_UNKNOWN = 1,
	CONDITION_X86 = 16,
};

/* What an instruction is to its function. One can be both its entry and an exit. */
struct function_step {
	uint8_t is_entry;
	/* The function is the callee of an EXIT_TAIL_CALL. */
	uint8_t is_tail_callee;
	uint8_t exit;
	/* An EXIT_LOOP lands on the entry itself, and not on something before it. */
	uint8_t lands_on_entry;
	uint32_t condition;
	/* The call begins or ends inside the function: it is an inlined one, or one of an import.
	 */
	uint8_t is_inside;
	uint8_t is_inlined;
	/* Its entry is no new call if one is open. */
	uint8_t may_continue;
	/* The function's stack pointer at its entry lies that far above this one, or the other. */
	uint8_t is_by_frame_pointer;
	int32_t frame_bytes;
	/* For EXIT_COMPUTED. The distances are from the instruction. */
	struct arg_spec destination;
	int64_t part_distances[FUNCTION_PARTS];
	uint32_t part_bytes[FUNCTION_PARTS];
	/* The code in which each function that it can lead to has hooks. */
	int32_t hooked_distance;
	uint32_t hooked_bytes;
};

enum allocator_kind {
	NO_ALLOCATOR,
	ALLOCATES,
	ALLOCATES_ZEROED,
	/* These two may jump on to one of another kind: for a small alignment, or no old block. */
	ALLOCATES_ALIGNED,
	REALLOCATES,
};

/* An entry of an allocator. The size is the product of two of its arguments, or one alone. */
struct allocator_entry {
	uint8_t kind;
	uint8_t size_argument;
	bool has_count_before;
	/* Specs are compared by their bytes, so these three leave no bit over. */
	/* Through a helper or by a jump, it may pass on another size than it was asked for. */
	uint8_t may_resize : 2;
	/* No jump leads from it to another entry, so a request from the same place is a new one. */
	uint8_t never_jumps_on : 2;
	/* It passes every request on, so without its hook each still counts. */
	uint8_t is_optional : 4;
	/* Of its code, from the site on. */
	uint32_t own_bytes;
};

struct site_spec {
	uint32_t span;
	uint16_t role;
	uint16_t pairing;
	struct function_step step;
	/* That of a guard. */
	struct arg_spec key;
	/* The hash of a named start, or whether a future was cancelled. */
	struct arg_spec detail;
	/* Of a start, when calls are tracked. The list ends at one with no size. */
	struct arg_spec arguments[MAX_ARGUMENTS];
	/* For those arguments, and to unwind a slow call from its end. */
	uint16_t keeps_registers;
	/* Its guard may be held across `.await`. */
	uint16_t is_held;
	struct allocator_entry allocator;
	uint8_t sort;
	/* --where tests a label that may come later, so a future is filtered out only at its end.
	 */
	bool awaits_label;
	/* A late label may have changed the series of the future. */
	bool may_be_relabelled;
	/* Of a probe: the function that starts a call of its span also ends it. */
	uint8_t is_scoped;
	struct site_values values;
};

SHARED const struct value_spec *label_of(const struct site_spec *site)
{
	return &site->values.specs[VALUE_OF_LABEL];
}

/* The last is of unequal texts, of NaN, and of None beside a number. */
enum ordering { ORDER_LESS = 1, ORDER_EQUAL = 2, ORDER_GREATER = 4, ORDER_NONE = 8 };

struct condition {
	/* The orderings of the value against what is wanted that let a call through. */
	uint32_t accepted;
	uint32_t is_at_end;
	struct label wanted;
};

SHARED bool is_test_of_equality(const struct condition *condition)
{
	return condition->accepted == ORDER_EQUAL || (condition->accepted & ORDER_NONE);
}

/* The first is for --slow and --stuck. */
enum tracking { TRACKS_DETAILS = 1, TRACKS_ALLOCATIONS = 2 };

struct hit_settings {
	uint8_t is_labelled;
	uint8_t timed;
	uint8_t is_recording;
	/* The sum of some `enum tracking`. */
	uint8_t tracks_calls;
	uint16_t condition_count;
	/* Some condition is. */
	uint8_t tests_at_end;
	uint8_t records_values;
	struct condition conditions[MAX_CONDITIONS];
};

enum { CACHED_BLOCKS = 64 };

/*
 * A series is what gets a histogram. Series `span` has that span's unlabelled calls, and the others
 * are counted from these bases.
 */
enum {
	SERIES_OTHER = MAX_SPANS,
	SERIES_UNREADABLE = 2 * MAX_SPANS,
	/* A thread caches series by their low bits, where the first spans and labels must differ.
	 */
	SERIES_LABEL = 3 * MAX_SPANS + CACHED_BLOCKS / 2,
	MAX_SERIES = SERIES_LABEL + MAX_LABELS,
};

SHARED uint32_t next_series_base(uint32_t base)
{
	return base == SERIES_UNREADABLE ? SERIES_LABEL : base + MAX_SPANS;
}

/* A series' place in an array that has room for `spans` spans, or UINT32_MAX if it has none. */
SHARED uint32_t series_place(uint32_t series, uint32_t spans)
{
	if (series >= SERIES_LABEL)
		return 3 * spans + series - SERIES_LABEL;
	return series % MAX_SPANS < spans ? series / MAX_SPANS * spans + series % MAX_SPANS
					  : UINT32_MAX;
}

enum counter {
	COUNT_IN_FLIGHT, /* goes down too, and may be negative in one shard */
	COUNT_UNMATCHED,
	COUNT_ABANDONED,
	COUNT_FILTERED,
	COUNT_DROPPED,
	COUNT_UNREADABLE,
	/* Or a function's calls that ended in an inlined copy. */
	COUNT_INSTANTS,
	/* Calls whose end was not seen after a tail call, or futures that were cancelled. */
	COUNT_CUT_SHORT,
	COUNTER_KINDS,
};

struct counters {
	uint64_t of[COUNTER_KINDS];
} __attribute__((aligned(64)));
