/* Compiled twice, into a program that makes 2 inlined and 4 templated calls. */
#include "templates.hpp"

#ifdef SECOND_COPY
int second_unit()
{
	return shared_inline(1) + shared_template(1) + static_cast<int>(shared_template(1.5F));
}

/* Nothing calls this, so --gc-sections may drop it and leave its note behind. */
int unused_function()
{
	return shared_template(short{1});
}
#else
int main()
{
	return shared_inline(1) + shared_template(1) + *shared_template("") + second_unit() != 5;
}
#endif
