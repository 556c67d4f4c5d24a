#include "run/forced_attributes.h"

#include "elf/name_forms.h"

typedef VEC(struct match {
	uint32_t function;
	uint32_t pattern;
	enum asking asking;
	/* The short one, which all its instances have. */
	char *name;
}) match_list;

static void match_list_free(match_list *matches)
{
	VEC_FOR (match, *matches)
		free(match->name);
	VEC_FREE(*matches);
}

/* `best` gets each pattern's best way of asking. */
static void find_matches(const struct llvm_module *module, const pattern_list *patterns,
			 match_list *matches, enum asking *best)
{
	for (uint32_t number = 0; number < module->functions.count; number++) {
		const struct llvm_function *function = &module->functions.items[number];
		struct function_names names CLEANUP_IN_PLACE(function_names_free) =
			function_names_of(name_text(&module->symbols, number),
					  function->is_async_body);

		for (uint32_t i = 0; i < patterns->count; i++) {
			enum asking asking = asking_of(&patterns->items[i], &names);

			best[i] = asking > best[i] ? asking : best[i];
			if (asking > ASKED_BY_STANDARD_SUFFIX && function->is_defined)
				*VEC_ADD(*matches) = (struct match){
					number, i, asking, short_name(names.owner ?: names.own)};
		}
	}
}

static void add_flag(string_list *flags, const char *action, const char *symbol,
		     const char *attribute)
{
	*VEC_ADD(*flags) = format_string("-Cllvm-args=-%s=%s:%s", action, symbol, attribute);
}

static void keep_out_of_line(string_list *flags, const struct llvm_function *function,
			     const char *symbol)
{
	add_flag(flags, "force-attribute", symbol, "noinline");
	/* LLVM infers nothing from such a function's code, so it moves, merges or drops no call. */
	add_flag(flags, "force-attribute", symbol, "nobuiltin");
	if (!function->is_always_inlined)
		return;
	add_flag(flags, "force-remove-attribute", symbol, "alwaysinline");
	/* rustc marks each call of it too. Only this outranks that, and does nothing else here. */
	add_flag(flags, "force-attribute", symbol, "presplitcoroutine");
}

void force_attributes(struct llvm_module *module, const struct asked_functions *asked,
		      bool is_optimised, struct kept_functions *kept, string_list *flags)
{
	match_list matches CLEANUP_IN_PLACE(match_list_free) = {0};
	struct name_table chosen CLEANUP_IN_PLACE(name_table_free) = {0};
	enum asking *best CLEANUP(free) = allocate(asked->patterns.count + 1, sizeof(*best));
	bool *is_done CLEANUP(free) = allocate(module->functions.count + 1, sizeof(bool));

	find_matches(module, &asked->patterns, &matches, best);
	/* One instance decides for all, or their span would lack calls. */
	VEC_FOR (match, matches) {
		if (match->asking == ASKED_BY_SUFFIX && best[match->pattern] != ASKED_BY_SUFFIX)
			match->asking = NOT_ASKED;
		else if (match->asking != ASKED_BY_GLOB ||
			 module->functions.items[match->function].is_async_body ||
			 kept_list_has(kept, KEPT_OUT_OF_LINE, match->name) ||
			 !llvm_function_is_trivial(module, match->function))
			name_table_add(&chosen, match->name);
	}
	VEC_FOR (match, matches) {
		const struct llvm_function *function = &module->functions.items[match->function];

		if (!match->asking || !(is_optimised || function->is_always_inlined) ||
		    TAKE_LEAVING(is_done[match->function], true))
			continue;
		if (name_table_find(&chosen, match->name) == NO_NAME) {
			name_table_add(&kept->lists[KEPT_LEFT_OUT], match->name);
			continue;
		}
		keep_out_of_line(flags, function, name_text(&module->symbols, match->function));
		if (!function->is_never_inlined)
			name_table_add(&kept->lists[KEPT_OUT_OF_LINE], match->name);
		if (function->is_recursive && is_optimised)
			name_table_add(&kept->lists[KEPT_RECURSIVE], match->name);
	}
	/* LLVM's passes for unoptimised code lack the one that forces attributes. */
	if (!is_optimised && flags->count > 0) {
		*VEC_ADD(*flags) = copy_string("-Cno-prepopulate-passes");
		*VEC_ADD(*flags) = copy_string("-Cpasses=forceattrs default<O0>");
	}
}
