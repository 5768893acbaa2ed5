#include "compiler/AttendSchedule.h"

#include "compiler/Context.h"
#include "compiler/Passes.h"
#include "compiler/Pipeline.h"
#include "compiler/TilePasses.h"
#include "compiler/Tiling/Problem.h"

using namespace mlir;

namespace sparse_attn {
namespace {

AttendSchedule::Walk walkOf(ir::AttendOp attend, tile::ScheduleAttr schedule) {
  tile::Problem problem(attend);
  if (problem.gathers(schedule))
    return AttendSchedule::Walk::Gather;
  return problem.hasLeftover ? AttendSchedule::Walk::Grid : AttendSchedule::Walk::Range;
}

} // namespace

std::vector<AttendSchedule> chooseSchedules(const ParsedProgram &program,
                                            const Specialization &specialization) {
  Session session(program);
  PassManager passes(&session.context());
  passes.addPass(createSpecializePass(specialization));
  addPlanningPasses(passes);
  if (failed(passes.run(session.module())))
    session.fail(ErrorKind::CompileFailed);

  std::vector<AttendSchedule> schedules;
  session.module().walk([&](ir::AttendOp attend) {
    auto schedule = attend->getAttrOfType<tile::ScheduleAttr>(tile::scheduleAttrName);
    auto place = attend.getLoc()->findInstanceOf<FileLineColLoc>();
    if (schedule && place)
      schedules.push_back({place.getLine(), place.getColumn(),
                           stringifyScheduleKind(schedule.getKind()).str(),
                           walkOf(attend, schedule), schedule.getQueries(), schedule.getKeys()});
  });
  return schedules;
}

} // namespace sparse_attn
