/* Finds the entries of one kind in a unit of DWARF, several times as fast as libdw walks it. */
#pragma once

#include <elfutils/libdw.h>
#include <stdbool.h>

/* It may ask only for the tag, and which attributes there are: it is asked once for all alike. */
typedef bool skimming_test(Dwarf_Die *entry);
typedef void skimmed_visitor(void *context, Dwarf_Die *entry);

/* In the order of the file. It ends early where the unit is damaged. */
void skim_unit(Dwarf_Die *unit, skimming_test *is_wanted, skimmed_visitor *visit, void *context);
