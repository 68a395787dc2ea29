# Put embedbag_single.hpp in this folder, or name its folder in CPPFLAGS. Then:
#   make run        on this computer
#   make emulate    on a Cortex-M4, with arm-none-eabi-g++ and qemu-system-arm
FLAGS = -std=c++20 -Os -fno-exceptions -fno-rtti -DEMBEDBAG_FREESTANDING -I. $(CPPFLAGS) $(CXXFLAGS)
CORTEX_M4 = -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -Wno-psabi \
	-ffunction-sections -fdata-sections -Wl,--gc-sections -nostartfiles --specs=nano.specs
PROGRAM = serve.cpp board.hpp model.hpp

.PHONY: run emulate

run: desktop
	./desktop

emulate: cortex_m4.elf
	qemu-system-arm -machine netduinoplus2 -display none -serial none -monitor none -semihosting -kernel $<

desktop: desktop.cpp $(PROGRAM)
	$(CXX) $(FLAGS) desktop.cpp serve.cpp -o $@

cortex_m4.elf: cortex_m4.cpp cortex_m4.ld $(PROGRAM)
	arm-none-eabi-g++ $(FLAGS) $(CORTEX_M4) -T cortex_m4.ld cortex_m4.cpp serve.cpp -o $@
