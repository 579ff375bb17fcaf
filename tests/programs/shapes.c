/* With LIBRARY, what shapes.h declares; otherwise a program that uses it. */
#include "shapes.h"

#ifdef LIBRARY
static int larger_of(int first, int second)
{
	return first > second ? first : second;
}

struct large doubled(struct large given, float factor)
{
	given.words[39] *= factor;
	return given;
}

long double summed(long double first, _Complex double second, int (*table)[3], int (*pick)(int, int))
{
	return first + __imag__ second + pick(table[0][1], table[1][2]);
}

int (*chooser(_Bool larger))(int, int)
{
	return larger ? larger_of : NULL;
}

void(nothing)(void)
{
}

int formatted(const char *format, va_list arguments)
{
	return vprintf(format, arguments);
}
#else
static void print(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	formatted(format, arguments);
	va_end(arguments);
}

int main(void)
{
	int table[2][3] = {{0, 4}, {0, 0, 9}};

	nothing();
	print("%ld %Lg\n", doubled((struct large){{[39] = 21}}, 2).words[39], summed(0.25L, 0.5i, table, chooser(1)));
}
#endif
