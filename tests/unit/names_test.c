#include "unit.h"

#include "elf/demangle.h"
#include "elf/frame_text.h"
#include "elf/name_pattern.h"
#include "elf/rust_v0.h"
#include "elf/split_units.h"

static bool accepts(const char *text, const char *name)
{
	pattern_list patterns CLEANUP_IN_PLACE(pattern_list_free) = {0};
	struct error err;

	assert_int_equal(pattern_list_add(&patterns, "-f", text, &err), 0);
	return pattern_accepts(patterns.items, name);
}

static void check_name(char *(*convert)(const char *), const char *from, const char *wanted)
{
	char *name CLEANUP(free) = convert(from);

	assert_string_equal(name, wanted);
}

static void symbols_read_as_people_write_them(void **state)
{
	check_name(demangle, "_ZN2vm5Range3get17h0123456789abcdefE", "vm::Range::get");
	check_name(demangle,
		   "_ZN2vm4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE.llvm.123",
		   "vm::main::{{closure}}");
	check_name(demangle, "_ZN37_$LT$vm..Range$u20$as$u20$vm..Get$GT$3get17h0123456789abcdefE",
		   "<vm::Range as vm::Get>::get");
	check_name(demangle, "_RINvCs1234_2vm3getmEB2_", "vm::get::<u32>");
	check_name(demangle, "_ZN4demo4fallIiEEvT_b", "demo::fall<int>");
	check_name(demangle, "_Rnonsense", "_Rnonsense");
	check_name(demangle, "main", "main");
}

static void a_long_symbol_is_demangled_too(void **state)
{
	char *symbol CLEANUP(free) = format_string("_Z4work8000%08000d", 0);

	symbol[strlen("_Z4work8000")] = 'T';
	check_name(demangle, symbol, "work");

	char *instance CLEANUP(free) =
		format_string("_Z4workI%sTniLi0EEvv", symbol + strlen("_Z4work"));
	char *name CLEANUP(free) = demangle(instance);

	check_name(short_name, name, "work");
}

static void plain_names_have_no_generics_or_traits(void **state)
{
	check_name(plain_name, "<vm::Range as vm::Get<u8>>::get::<fn() -> u8>", "vm::Range::get");
	check_name(plain_name, "<vm::List<T>>::push", "vm::List::push");
	check_name(plain_name, "vm::<impl vm::Get for vm::List<T>>::get", "vm::List::get");
	check_name(plain_name, "demo::Box<int>::operator<<", "demo::Box::operator<<");
}

static void any_symbol_demangles_without_a_fault(void **state)
{
	static const char *const pieces[] = {
		"_R",	 "_ZN",	  "I",	      "N",	     "v",
		"C",	 "B",	  "B0_",      "2vm",	     "E",
		"$LT$",	 "<",	  ">",	      " as ",	     "<impl ",
		" for ", "::<",	  "operator", ".llvm.",	     "17h0123456789abcdef",
		"M",	 "_Z",	  "Tn",	      "Q",	     "X",
		"Y",	 "s_",	  ".part.1",  ".2",	     "(",
		")",	 "@",	  "[",	      "{closure#1}", "{{closure}}",
		"->",	 "$uf6$", ":0",	      " const",	     NULL};
	uint64_t seed = 1;

	for (int round = 0; round < 20000; round++) {
		char *symbol CLEANUP(free) = random_text(&seed, pieces, 12);
		char *name CLEANUP(free) = demangle(symbol);
		char *plain CLEANUP(free) = plain_name(name);

		char *brief CLEANUP(free) = short_name(name);
		char *renaming CLEANUP(free) = renaming_suffix(symbol);

		assert_true(strlen(plain) <= strlen(name));
		assert_true(strlen(brief) <= strlen(name));
		assert_true(unqualified_length(name) <= strlen(name));
		assert_non_null(strstr(symbol, renaming));
		assert_true(name_stem(name) > 1);
		assert_true(accepts("*", name));
		free(without_type_brackets(name));
		free(parameters_of(symbol));
		symbol_beginning(symbol);
	}
}

static void copies_of_a_function_have_its_name(void **state)
{
	check_name(demangle, "walk.constprop.0.isra.0", "walk");
	check_name(demangle, "walk.cold", "walk");
	check_name(demangle, "walk.lto_priv.1", "walk");
	check_name(demangle, "walk.37", "walk");
	check_name(demangle, "_ZL4walki.part.0.constprop.0", "walk.part.0");
	check_name(demangle, "runtime.init.0", "runtime.init.0");
	check_name(renaming_suffix, "walk.lto_priv.1.cold", ".lto_priv.1");
	check_name(renaming_suffix, "walk.isra.0", "");
	check_name(parameters_of, "_ZNK1V3getEPFviE.isra.0", "(void (*)(int)) const");
}

static void a_template_with_a_declared_parameter_keeps_its_name(void **state)
{
	char *name CLEANUP(free) = demangle("_ZN4demo4fallIiTnNSt9enable_ifILb1EiE4typeELi0EEEvT_");

	assert_true(strncmp(name, "demo::fall<int, ", strlen("demo::fall<int, ")) == 0);
	check_name(short_name, name, "demo::fall");
}

static void v0_symbols_read_as_legacy_ones(void **state)
{
	check_name(demangle, "_RNvMNtCs1_3app2dbNtB2_3Row4hash", "app::db::Row::hash");
	check_name(demangle, "_RNvMNtCs1_3app3farNtNtB4_2db3Row4hash",
		   "app::far::<impl app::db::Row>::hash");
	check_name(demangle, "_RNvXs_Cs1_3appmNtNtCs2_4core3fmt5Debug3fmt",
		   "app::<impl core::fmt::Debug for u32>::fmt");
	check_name(demangle, "_RNvXCs1_3appmNtB2_3Job2go", "<u32 as app::Job>::go");
	check_name(demangle, "_RNvYmNtCs1_3app3Job4rest", "app::Job<u32>::rest");
	check_name(demangle, "_RNvXNtCs2_4core3fmtRNtCs1_3app3RowNtB2_5Debug3fmt",
		   "<&T<app::Row> as core::fmt::Debug>::fmt");
}

static void a_v0_function_is_one_whichever_crate_has_copied_it(void **state)
{
	struct v0_hashes own = v0_hashes_of("_RNvCs1_3dep4work");
	struct v0_hashes copies[] = {v0_hashes_of("_RNvCs1_3dep4workCs2_3app"),
				     v0_hashes_of("_RNvCs1_3dep4workB1_.llvm.12")};
	struct v0_hashes others[] = {v0_hashes_of("_RNvCs3_3dep4work"),
				     v0_hashes_of("_RNvCs1_3deps_4work")};

	for (size_t i = 0; i < 2; i++) {
		assert_memory_equal(&copies[i], &own, sizeof(own));
		assert_int_equal(others[i].of_names, own.of_names);
		assert_int_not_equal(others[i].of_disambiguators, own.of_disambiguators);
	}
	assert_int_equal(v0_hashes_of("_RINvCs1_3dep4workNtCs2_3app3RowE").of_crate, own.of_crate);
}

static void short_names_keep_their_traits(void **state)
{
	check_name(short_name, "<vm::List<u8> as vm::Get<u8>>::get::<fn() -> u8>",
		   "<vm::List as vm::Get>::get");
	check_name(short_name, "vm::<impl vm::Get for vm::List<T>>::get",
		   "vm::<impl vm::Get for vm::List>::get");
	check_name(short_name, "demo::Box<int>::operator[]", "demo::Box::operator[]");
	check_name(short_name, "demo::operator==<int, V<char> >", "demo::operator==");
	check_name(short_name, "demo::operator<< <int>", "demo::operator<<");
	check_name(short_name, "demo::operator()<int>(V<char>)", "demo::operator()(V)");
	check_name(short_name, "t:query[a<b>]", "t:query[a<b>]");
}

static void a_pattern_sees_the_same_under_both_manglings(void **state)
{
	assert_false(accepts("*Row*", "app::each::<app::Row>"));
	assert_true(accepts("*<app::Row>", "app::each::<app::Row>"));
	assert_true(accepts("app::*", "<u32 as app::Job>::go"));
	assert_true(accepts("app::far::*", "app::far::<impl app::db::Row>::hash"));
	assert_true(accepts("app::db::*", "app::far::<impl app::db::Row>::hash"));
	assert_true(accepts("<app::Row>::hash", "app::Row::hash"));
	assert_true(accepts("*::{{closure}}", "app::main::{closure#12}"));
	assert_true(accepts("app::main::{closure#0}", "app::main::{{closure}}"));
	assert_false(accepts("<app::Row as core::fmt::Debug>::fmt",
			     "<app::Row as core::fmt::Display>::fmt"));
}

static void namesakes_also_go_by_their_common_name(void **state)
{
	assert_true(accepts("compare", "compare@sort.c"));
	assert_true(accepts("log", "log(void (*)(int))"));
	assert_true(accepts("V::operator()", "V::operator()(int)"));
	assert_false(accepts("V::operator", "V::operator()"));
	assert_false(accepts("*sort*", "compare@sort.c"));
	assert_false(accepts("compare@tree.c", "compare@sort.c"));
	check_name(frame_without_line, "log(void (*)(int))", "log(void (*)(int))");
	check_name(frame_without_line, "log(void (*)(int)) (a.cc:3)", "log(void (*)(int))");
}

/* Whatever the index says, each part lies inside its section. */
static void a_package_gives_each_unit_its_own_part(void **state)
{
	enum { SLOTS = 8, UNITS = 5, PART = 10 };
	unsigned char section[UNITS * PART];
	uint64_t seed = 1;

	for (int round = 0; round < 2000; round++) {
		struct {
			uint32_t version, columns, rows, slots;
			uint64_t ids[SLOTS];
			uint32_t row_numbers[SLOTS], kind, offsets[UNITS], sizes[UNITS];
		} index = {5, 1, UNITS, SLOTS, .kind = 1};
		uint64_t ids[UNITS];
		bool is_damaged = round % 2;

		for (uint32_t i = 0; i < UNITS; i++) {
			uint64_t slot = (ids[i] = random_next(&seed)) % SLOTS;

			while (index.row_numbers[slot])
				slot = (slot + (ids[i] >> 32 | 1)) % SLOTS;
			index.ids[slot] = ids[i];
			index.row_numbers[slot] = i + 1;
			index.offsets[i] = i * PART;
			index.sizes[i] = PART;
		}
		if (is_damaged)
			((unsigned char *)&index)[random_below(&seed, sizeof(index))] =
				(unsigned char)random_next(&seed);
		for (size_t i = 0; i < UNITS; i++) {
			struct debug_sections package = {
				.of[DEBUG_INFO] = {section, sizeof(section)}};
			bool is_found = package_narrow(
				&package,
				(struct debug_bytes){(unsigned char *)&index, sizeof(index)},
				ids[i]);
			struct debug_bytes part = package.of[DEBUG_INFO];

			assert_true(!part.at || (part.at >= section &&
						 part.at + part.size <= section + sizeof(section)));
			assert_true(is_damaged || (is_found && part.at == section + i * PART &&
						   part.size == PART));
		}
	}
}

/* libdw takes the one kind of data up to 0.188, and the other from 0.189 on. */
static void a_view_gives_its_bytes_to_any_libdw(void **state)
{
	unsigned char bytes[16] = {0};
	struct debug_sections sections = {.of[DEBUG_INFO] = {bytes, sizeof(bytes)}};
	struct dwarf_view view CLEANUP_IN_PLACE(dwarf_view_free) = {0};

	assert_true(dwarf_view_open(&view, &sections, EM_X86_64, false));

	Elf_Scn *section = elf_nextscn(view.elf, NULL);
	const Elf_Data *kinds[] = {elf_getdata(section, NULL), elf_rawdata(section, NULL)};

	for (size_t i = 0; i < COUNT_OF(kinds); i++) {
		assert_non_null(kinds[i]);
		assert_ptr_equal(kinds[i]->d_buf, bytes);
		assert_int_equal(kinds[i]->d_size, sizeof(bytes));
	}
}

RUN_TESTS(TEST(symbols_read_as_people_write_them), TEST(a_long_symbol_is_demangled_too),
	  TEST(plain_names_have_no_generics_or_traits), TEST(any_symbol_demangles_without_a_fault),
	  TEST(copies_of_a_function_have_its_name),
	  TEST(a_template_with_a_declared_parameter_keeps_its_name),
	  TEST(v0_symbols_read_as_legacy_ones),
	  TEST(a_v0_function_is_one_whichever_crate_has_copied_it),
	  TEST(short_names_keep_their_traits), TEST(a_pattern_sees_the_same_under_both_manglings),
	  TEST(namesakes_also_go_by_their_common_name),
	  TEST(a_package_gives_each_unit_its_own_part), TEST(a_view_gives_its_bytes_to_any_libdw))
