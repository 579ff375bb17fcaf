void library_call(void), tau_start_(const char *, int);

int main(void)
{
#ifdef RIVAL
	tau_start_("x", 1);
#else
	library_call();
#endif
}
