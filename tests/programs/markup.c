/* Every name here, and this text too, would do something if a page took it for markup. */
#include "spin.h"
#include <TAU.h>

#define ATTACK "</script><!--<img src=x onerror=\"document.title='owned'\"><a href=//x>&amp;%{x}</a>"

int main(void)
{
	TAU_METADATA("key " ATTACK, "value " ATTACK);
	TAU_START("timer " ATTACK);
	TAU_TRIGGER_CONTEXT_EVENT("event " ATTACK, 42);
	BURN(0.25); /* </td></table><script>document.title = "owned"</script> */
	TAU_STOP("timer " ATTACK);
	TAU_START("void ns::solve<std::map<std::string, std::vector<double, std::allocator<double> > > >"
		  "(int, char const*)");
	BURN(0.05);
	Tau_stop_current_timer();
}
