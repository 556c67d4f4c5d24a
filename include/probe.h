/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * probe.h: USDT probes for C11 and C++17, in one header with nothing to link.
 *
 *	PROBE(provider, name, args...)
 *		Fires provider:name with 0 to 12 arguments: integers, enums, bool, pointers or
 *		floats. Untraced, it is three no-op instructions. Name a pair `fn__start` and
 *		`fn__end`, and `rust_perf -b fn` times what lies between them.
 *
 *	PROBE_LAZY(provider, name, args...)
 *		The same, but the arguments are evaluated only while the probe is traced.
 *
 *	PROBE_ENABLED(provider, name)
 *		True while provider:name of this executable or library is traced.
 *
 *	PROBE_SCOPE(provider, name, args...)
 *		Fires name__start now, and name__end when the enclosing block is left: at its end,
 *		or by return, break, continue, goto or an exception. In C, an exception or a
 *		thread's cancellation ends it only with -fexceptions. longjmp never does. It
 *		declares a variable, so it needs a block of its own after `if` or `case`.
 *
 *	PROBE_SCOPE_LABEL(provider, name, label, args...)
 *	PROBE_LABEL(provider, name, label, args...)
 *		PROBE_SCOPE and PROBE with a C string, or NULL, for `rust_perf --by label`,
 *		and up to 11 arguments. The label is evaluated only while the probe is traced.
 *
 * With -DPROBE_DISABLE, and on anything but 64-bit x86 or arm Linux, the macros leave no code
 * and no notes. Their arguments are then type-checked but not evaluated.
 *
 * Names that end in an underscore are machinery, and may change.
 */
#ifndef RUST_PERF_PROBE_H
#define RUST_PERF_PROBE_H

/* The name travels in `...` because ISO C11 and C++17 forbid an empty `...`. */
#define PROBE(provider, ...)                                                     \
	do {                                                                     \
		PROBE_FIRE_(provider, PROBE_NAME_(__VA_ARGS__, ~), __VA_ARGS__); \
	} while (0)

#define PROBE_LAZY(provider, ...)                                         \
	do {                                                              \
		if (PROBE_ENABLED(provider, PROBE_NAME_(__VA_ARGS__, ~))) \
			PROBE(provider, __VA_ARGS__);                     \
	} while (0)

#define PROBE_ENABLED(provider, name) PROBE_IS_TRACED_(provider, name)

#define PROBE_LABEL(provider, name, ...)                           \
	do {                                                       \
		PROBE_FIRE_LABELLED_(provider, name, __VA_ARGS__); \
	} while (0)

#define PROBE_SCOPE(provider, ...) \
	PROBE_SCOPE_(PROBE_FIRE_, provider, PROBE_NAME_(__VA_ARGS__, ~), __VA_ARGS__)

#define PROBE_SCOPE_LABEL(provider, name, ...) \
	PROBE_SCOPE_(PROBE_FIRE_LABELLED_, provider, name, __VA_ARGS__)

/* ---- Machinery ---- */
/* clang-format off */

#define PROBE_STR_(x) PROBE_STR2_(x)
#define PROBE_STR2_(x) #x
#define PROBE_JOIN_(a, b) PROBE_JOIN2_(a, b)
#define PROBE_JOIN2_(a, b) a##b
#define PROBE_NAME_(name, ...) name

/* The number of arguments after the name. */
#define PROBE_COUNT_(...) \
	PROBE_PICK_(__VA_ARGS__, TOO_MANY, TOO_MANY, TOO_MANY, TOO_MANY, \
		    12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, ~)
#define PROBE_PICK_(name, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, count, ...) count

/* Expands to `first(0, a) next(1, b) next(2, c) ...` for the arguments after the name. */
#define PROBE_EACH_(first, next, ...) \
	PROBE_JOIN_(PROBE_EACH_, PROBE_COUNT_(__VA_ARGS__))(first, next, __VA_ARGS__)
#define PROBE_EACH_0(F, N, _)
#define PROBE_EACH_1(F, N, _, a) F(0, a)
#define PROBE_EACH_2(F, N, _, a, b) F(0, a) N(1, b)
#define PROBE_EACH_3(F, N, _, a, b, c) F(0, a) N(1, b) N(2, c)
#define PROBE_EACH_4(F, N, _, a, b, c, d) F(0, a) N(1, b) N(2, c) N(3, d)
#define PROBE_EACH_5(F, N, _, a, b, c, d, e) PROBE_EACH_4(F, N, _, a, b, c, d) N(4, e)
#define PROBE_EACH_6(F, N, _, a, b, c, d, e, f) PROBE_EACH_5(F, N, _, a, b, c, d, e) N(5, f)
#define PROBE_EACH_7(F, N, _, a, b, c, d, e, f, g) PROBE_EACH_6(F, N, _, a, b, c, d, e, f) N(6, g)
#define PROBE_EACH_8(F, N, _, a, b, c, d, e, f, g, h) \
	PROBE_EACH_7(F, N, _, a, b, c, d, e, f, g) N(7, h)
#define PROBE_EACH_9(F, N, _, a, b, c, d, e, f, g, h, i) \
	PROBE_EACH_8(F, N, _, a, b, c, d, e, f, g, h) N(8, i)
#define PROBE_EACH_10(F, N, _, a, b, c, d, e, f, g, h, i, j) \
	PROBE_EACH_9(F, N, _, a, b, c, d, e, f, g, h, i) N(9, j)
#define PROBE_EACH_11(F, N, _, a, b, c, d, e, f, g, h, i, j, k) \
	PROBE_EACH_10(F, N, _, a, b, c, d, e, f, g, h, i, j) N(10, k)
#define PROBE_EACH_12(F, N, _, a, b, c, d, e, f, g, h, i, j, k, l) \
	PROBE_EACH_11(F, N, _, a, b, c, d, e, f, g, h, i, j, k) N(11, l)
#define PROBE_EACH_TOO_MANY(F, N, ...) F(0, a_probe_takes_at_most_12_arguments)

#if !defined(PROBE_DISABLE) && defined(__linux__) && defined(__LP64__) && defined(__GNUC__) && \
	(defined(__x86_64__) || defined(__aarch64__))

/*
 * Every argument reaches the tracer as 64 bits in an integer register, or as a constant: BPF
 * cannot read vector registers, and older tracers refuse indexed and symbolic operands.
 * PROBE_SIZE_ is the size that the note gives it, negative for a signed type.
 */
#define PROBE_INLINE_ inline __attribute__((always_inline, unused, no_instrument_function))

#ifdef __cplusplus
extern "C++" {
template <typename T> T probe_decay_(T);
template <typename T, bool = __is_enum(T)> struct probe_type_ {
	static constexpr int size = static_cast<int>(sizeof(T)) * (T(-1) < T(1) ? -1 : 1);
	static constexpr int is_float = 0;
};
template <typename T> struct probe_type_<T, true> : probe_type_<__underlying_type(T)> {};
template <int bytes, int floating> struct probe_unsigned_ {
	static constexpr int size = bytes;
	static constexpr int is_float = floating;
};
template <typename T> struct probe_type_<T *, false> : probe_unsigned_<8, 0> {};
template <> struct probe_type_<decltype(nullptr), false> : probe_unsigned_<8, 0> {};
template <> struct probe_type_<bool, false> : probe_unsigned_<1, 0> {};
template <> struct probe_type_<float, false> : probe_unsigned_<4, 1> {};
template <> struct probe_type_<double, false> : probe_unsigned_<8, 1> {};
template <> struct probe_type_<long double, false> : probe_unsigned_<8, 1> {};

template <typename T> PROBE_INLINE_ unsigned long probe_bits_(T value)
{
	static_assert(sizeof(T) <= 8, "a probe argument has at most 64 bits");
	return static_cast<unsigned long>(value);
}
template <typename T> PROBE_INLINE_ unsigned long probe_bits_(T *value)
{
	return reinterpret_cast<unsigned long>(value);
}
PROBE_INLINE_ unsigned long probe_bits_(decltype(nullptr))
{
	return 0;
}
PROBE_INLINE_ unsigned long probe_bits_(float value)
{
	unsigned int bits;
	__builtin_memcpy(&bits, &value, sizeof(bits));
	return bits;
}
PROBE_INLINE_ unsigned long probe_bits_(double value)
{
	unsigned long bits;
	__builtin_memcpy(&bits, &value, sizeof(bits));
	return bits;
}
PROBE_INLINE_ unsigned long probe_bits_(long double value)
{
	return probe_bits_(static_cast<double>(value));
}
}
#define PROBE_SIZE_(x) probe_type_<decltype(probe_decay_(x))>::size
#define PROBE_IS_FLOAT_(x) probe_type_<decltype(probe_decay_(x))>::is_float
#define PROBE_BITS_(x) probe_bits_(x)

#else /* C */
static PROBE_INLINE_ unsigned long probe_float_bits_(float value)
{
	union { float value; unsigned int bits; } pun = { value };
	return pun.bits;
}
static PROBE_INLINE_ unsigned long probe_double_bits_(double value)
{
	union { double value; unsigned long bits; } pun = { value };
	return pun.bits;
}
/* The default takes pointers, the long types, and gcc's bit-fields. */
#define PROBE_SIZE_(x) \
	_Generic((x), _Bool: 1, char: (char)-1 < 1 ? -1 : 1, signed char: -1, unsigned char: 1, \
		 short: -2, unsigned short: 2, int: -4, unsigned int: 4, unsigned long: 8, \
		 unsigned long long: 8, float: 4, double: 8, long double: 8, \
		 default: __builtin_classify_type(x) == __builtin_classify_type("") ? 8 : -8)
#define PROBE_IS_FLOAT_(x) _Generic((x), float: 1, double: 1, long double: 1, default: 0)
/* Branches that _Generic does not take must compile too, so they get a stand-in for x. */
#define PROBE_AS_(type, x) _Generic((x), type: (x), default: (type)0)
#define PROBE_BITS_(x) \
	_Generic((x), float: probe_float_bits_(PROBE_AS_(float, x)), \
		 double: probe_double_bits_(PROBE_AS_(double, x)), \
		 long double: probe_double_bits_((double)PROBE_AS_(long double, x)), \
		 default: (unsigned long)(x))
#endif

/*
 * A site has a part for kernel tracers (label 990, where the note points) and a part that only
 * the in-process engine patches (label 995), so that neither overwrites the other. On x86-64
 * the 10-byte nop between them lets new kernels use a system call in place of a trap.
 */
#ifdef __x86_64__
#define PROBE_ASM_SITE_ \
	"990: nop\n" \
	".byte 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0\n" \
	"995: .byte 0x0f, 0x1f, 0x44, 0, 0\n"
#define PROBE_ASM_KEEP_(symbol) ".reloc ., R_X86_64_NONE, " symbol "\n"
#define PROBE_ASM_LOAD_(symbol) \
	"{movzwl " symbol "(%%rip), %k0|movzx %k0, word ptr [rip + " symbol "]}\n"
/* Tracers read AT&T operands, so -masm=intel gets their signs. Only a register has two sizes. */
#define PROBE_ASM_OPERAND_(name) \
	"{|\";.ifc %k[" name "],%q[" name "];.byte 36;.else;.byte 37;.endif;.ascii \"}%[" name "]"
#define PROBE_ASM_LANDING_ ".byte 0xf3, 0x0f, 0x1e, 0xfa\n" /* endbr64 */
#define PROBE_ASM_PAGE_ "4096"
#else
#define PROBE_ASM_SITE_ "990: nop\n995: nop\n"
#define PROBE_ASM_KEEP_(symbol) ".reloc ., R_AARCH64_NONE, " symbol "\n"
#define PROBE_ASM_LOAD_(symbol) "adrp %0, " symbol "\nldrh %w0, [%0, :lo12:" symbol "]\n"
#define PROBE_ASM_OPERAND_(name) "%[" name "]"
#define PROBE_ASM_LANDING_ "hint 34\n" /* bti c */
#define PROBE_ASM_PAGE_ "65536"
#endif

/* Defines a symbol once for the whole executable or library, however many files ask for it. */
#define PROBE_ASM_ONCE_(symbol, section, flags, group, align, body) \
	".ifndef " symbol "\n" \
	".pushsection " section ", \"" flags "G\", %%progbits, " group ", comdat\n" \
	".weak " symbol "\n.hidden " symbol "\n.balign " align "\n" \
	symbol ":\n" body "\n.size " symbol ", . - " symbol "\n" \
	".popsection\n.endif\n"

/* Tracers compare this symbol's address with the one in the note to detect prelinking. */
#define PROBE_ASM_BASE_ \
	PROBE_ASM_ONCE_("_.stapsdt.base", ".stapsdt.base", "a", ".stapsdt.base", "1", ".space 1") \
	PROBE_ASM_KEEP_("_.stapsdt.base")

/*
 * The kernel finds a semaphore by its page in the file. lld and mold map the first page of the
 * data twice, and the kernel may then raise the copy that nobody reads. An aligned anchor gives
 * the semaphores a page of their own.
 */
#define PROBE_ASM_SEMAPHORE_(symbol) \
	PROBE_ASM_ONCE_("_.probes.page", ".probes", "aw", "_.probes.page", PROBE_ASM_PAGE_, \
			".2byte 0") \
	PROBE_ASM_ONCE_(symbol, ".probes", "aw", symbol, "2", ".2byte 0") \
	PROBE_ASM_KEEP_("_.probes.page")

/* "?" puts a note in its function's group, so that it goes when a duplicate function does. */
#define PROBE_ASM_NOTE_(section, owner, type, body) \
	".pushsection " section ", \"?\", %%note\n.balign 4\n" \
	".4byte 992f - 991f, 994f - 993f, " type "\n" \
	"991: .asciz \"" owner "\"\n992: .balign 4\n" \
	"993: " body "\n994: .balign 4\n.popsection\n"

/*
 * gold fails if --gc-sections drops a function that has a note. It takes sections of this name for
 * roots, so this reference keeps the function; other linkers drop both, or keep both anyway.
 */
#define PROBE_ASM_ROOT_FOR_GOLD_ \
	".pushsection .gcc_except_table.probes, \"a?\", %%progbits\n" \
	".balign 4\n.4byte 990b - .\n.popsection\n"

#define PROBE_SEMAPHORE_(provider, name) "_.probe." PROBE_STR_(provider) "." PROBE_STR_(name)

/*
 * The semaphore is a weak reference: 0, unless PROBE_ENABLED names this probe somewhere. The
 * second note holds what the standard one cannot; docs/probes.md has its layout. `roles` has a
 * letter for each hidden argument at the end of the list.
 */
#define PROBE_ASM_(provider, name, arguments, floats, roles) \
	PROBE_ASM_BASE_ \
	PROBE_ASM_SITE_ \
	PROBE_ASM_ROOT_FOR_GOLD_ \
	".weak " PROBE_SEMAPHORE_(provider, name) "\n" \
	".hidden " PROBE_SEMAPHORE_(provider, name) "\n" \
	PROBE_ASM_NOTE_(".note.stapsdt", "stapsdt", "3", \
			".8byte 990b, _.stapsdt.base, " PROBE_SEMAPHORE_(provider, name) "\n" \
			".asciz \"" PROBE_STR_(provider) "\"\n" \
			".asciz \"" PROBE_STR_(name) "\"\n" \
			".ascii \"" arguments "\"\n.byte 0") \
	PROBE_ASM_NOTE_(".note.rust_perf", "rust_perf", "0x52500001", \
			".8byte 990b\n.2byte 995b - 990b, " floats "\n.asciz \"" roles "\"")

#define PROBE_FIRST_TEXT_(i, x) "%n[size" #i "]@" PROBE_ASM_OPERAND_("value" #i)
#define PROBE_NEXT_TEXT_(i, x) " " PROBE_FIRST_TEXT_(i, x)
#define PROBE_FLOAT_BIT_(i, x) | (PROBE_IS_FLOAT_(x) << (i))
#define PROBE_OPERAND_(i, x) , [size##i] "n"(-(PROBE_SIZE_(x))), [value##i] "nr"(PROBE_BITS_(x))

#define PROBE_OPERANDS_(...) \
	[floats] "n"(0 PROBE_EACH_(PROBE_FLOAT_BIT_, PROBE_FLOAT_BIT_, __VA_ARGS__)) \
	PROBE_EACH_(PROBE_OPERAND_, PROBE_OPERAND_, __VA_ARGS__)

/* The first of `...` is no argument: it is the name here, and the label below. */
#define PROBE_FIRE_(provider, name, ...) \
	__asm__ __volatile__( \
		PROBE_ASM_(provider, name, \
			   PROBE_EACH_(PROBE_FIRST_TEXT_, PROBE_NEXT_TEXT_, __VA_ARGS__), \
			   "%c[floats]", "") \
		: : PROBE_OPERANDS_(__VA_ARGS__) : "cc", "memory")

/* The label goes last, where it does not shift arg0. Its temporaries live until the site. */
#define PROBE_LEADING_TEXT_(i, x) PROBE_FIRST_TEXT_(i, x) " "
#define PROBE_FIRE_LABELLED_(provider, name, ...) \
	__asm__ __volatile__( \
		PROBE_ASM_(provider, name, \
			   PROBE_EACH_(PROBE_LEADING_TEXT_, PROBE_LEADING_TEXT_, __VA_ARGS__) \
			   "8@" PROBE_ASM_OPERAND_("label"), "%c[floats]", "s") \
		: : PROBE_OPERANDS_(__VA_ARGS__), \
		    [label] "r"(PROBE_IS_TRACED_(provider, name) \
				? probe_label_(PROBE_NAME_(__VA_ARGS__, ~)) : 0) \
		: "cc", "memory")

/* From version 22, clang's -Wpedantic objects to __COUNTER__, and __extension__ does not help. */
#if defined(__clang__) && defined(__has_warning)
#if __has_warning("-Wc2y-extensions")
#define PROBE_WITH_COUNTER_(macro, ...) \
	_Pragma("clang diagnostic push") \
	_Pragma("clang diagnostic ignored \"-Wc2y-extensions\"") \
	macro(PROBE_JOIN_(probe_scope_, __COUNTER__), __VA_ARGS__) \
	_Pragma("clang diagnostic pop")
#endif
#endif
#ifndef PROBE_WITH_COUNTER_
#define PROBE_WITH_COUNTER_(macro, ...) macro(PROBE_JOIN_(probe_scope_, __COUNTER__), __VA_ARGS__)
#endif

#define PROBE_SCOPE_(fire, provider, name, ...) \
	PROBE_WITH_COUNTER_(PROBE_GUARD_, provider, PROBE_JOIN_(name, __end), \
			    fire(provider, PROBE_JOIN_(name, __start), __VA_ARGS__))

#ifdef __cplusplus
extern "C++" {
PROBE_INLINE_ unsigned long probe_label_(const char *label)
{
	return probe_bits_(label);
}
template <typename End> struct probe_guard_ {
	End end;
	PROBE_INLINE_ ~probe_guard_() { end(); }
};
template <typename End> PROBE_INLINE_ probe_guard_<End> probe_guard_of_(End end)
{
	return {end};
}
}
#define PROBE_GUARD_(guard, provider, end, fire_start) \
	__attribute__((unused)) const auto guard = (__extension__({ fire_start; }), probe_guard_of_( \
		[]() __attribute__((always_inline, no_instrument_function)) { \
			PROBE_FIRE_(provider, end, ~); \
		}))

#else /* C */
static PROBE_INLINE_ unsigned long probe_label_(const char *label)
{
	return (unsigned long)label;
}
static PROBE_INLINE_ void probe_leave_(void (*const *end)(void))
{
	(*end)();
	/* No tail call, so that the function with the scope is on the stack at its end. */
	__asm__ __volatile__("");
}
/* C has no local functions to run at the end of a block, so the assembler makes one. */
#define PROBE_END_SYMBOL_(provider, end) "_.probe_end." PROBE_STR_(provider) "." PROBE_STR_(end)
#define PROBE_GUARD_(guard, provider, end, fire_start) \
	void (*const guard)(void) __attribute__((cleanup(probe_leave_), unused)) = __extension__({ \
		extern void PROBE_JOIN_(guard, _end)(void) __asm__(PROBE_END_SYMBOL_(provider, end)) \
			__attribute__((visibility("hidden"), nothrow)); \
		__asm__ __volatile__(PROBE_ASM_ONCE_( \
			PROBE_END_SYMBOL_(provider, end), ".text.probe_end", "ax", \
			PROBE_END_SYMBOL_(provider, end), "16", \
			".type " PROBE_END_SYMBOL_(provider, end) ", %%function\n" PROBE_ASM_LANDING_ \
			PROBE_ASM_(provider, end, "", "0", "") "ret") : :); \
		fire_start; \
		PROBE_JOIN_(guard, _end); \
	})
#endif

#define PROBE_IS_TRACED_(provider, name) \
	(__builtin_expect(__extension__({ \
		unsigned long probe_tracers_; \
		__asm__ __volatile__(PROBE_ASM_SEMAPHORE_(PROBE_SEMAPHORE_(provider, name)) \
				     PROBE_ASM_LOAD_(PROBE_SEMAPHORE_(provider, name)) \
				     : "=r"(probe_tracers_)); \
		probe_tracers_ != 0; \
	}), 0) != 0)

#else /* no probes */

#define PROBE_MENTION_(i, x) (void)(x),
#define PROBE_FIRE_(provider, name, ...) \
	(void)(0 && (PROBE_EACH_(PROBE_MENTION_, PROBE_MENTION_, __VA_ARGS__) 0))
#define PROBE_FIRE_LABELLED_(provider, name, ...) PROBE_FIRE_(provider, name, ~, __VA_ARGS__)
#define PROBE_SCOPE_(fire, provider, name, ...) fire(provider, name, __VA_ARGS__)
#define PROBE_IS_TRACED_(provider, name) (0 != 0)

#endif
/* clang-format on */
#endif
