import { applyDecorators, type INestApplication } from '@nestjs/common';
import { ApiOperation, ApiResponse, DocumentBuilder, SwaggerModule } from '@nestjs/swagger';

export function serveOpenApi(app: INestApplication): void {
  const about = new DocumentBuilder()
    .setTitle('nestjs-locked sample')
    .setDescription('Five races across real replicas. `strategy` picks what guards each. Bad input is a 400.')
    .build();
  SwaggerModule.setup('docs', app, () => SwaggerModule.createDocument(app, about), {
    // The default would have the browser send the document's address to an online validator.
    swaggerOptions: { validatorUrl: null },
  });
}

/** A route's summary and what each of its statuses means. */
export function Documented(summary: string, answers: Record<number, string>): MethodDecorator {
  return applyDecorators(
    ApiOperation({ summary }),
    ...Object.entries(answers).map(([status, description]) => ApiResponse({ status: Number(status), description })),
  );
}
